//! `dcgmi diag -j`, of versions 2 to 4.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{PERSISTENCE_MODE, Run, Status, TestError, TestResult, messages};
use crate::read::json::{self, items};
use crate::{Evidence, RuleId, Serial};

const ROOTS: [&str; 2] = ["DCGM Diagnostic", "DCGM GPU Diagnostic"];

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let begun: usize = ROOTS
        .iter()
        .map(|root| text.matches(&format!("\"{root}")).count())
        .sum();
    if begun == 0 {
        return false;
    }
    let mut whole = 0;
    for document in json::documents(text).0 {
        // `--iterations` nests a whole document for each.
        let iterations = items(&document["iterations"]).chain([&document]);
        let roots = Vec::from_iter(iterations.filter_map(|outer| Some((outer, root(outer)?))));
        if roots.is_empty() {
            continue;
        }
        whole += roots.len();
        let mut run = Run::default();
        for (outer, root) in roots {
            add_iteration(outer, root, &mut run);
        }
        let has_failure = run
            .results
            .iter()
            .any(|result| result.status == Status::Fail);
        if document["Overall Result"] == "Fail" && !has_failure {
            let why = document["warning"]
                .as_str()
                .unwrap_or("an iteration failed, and left no results");
            run.runtime_error.get_or_insert(why.into());
        }
        run.judge(evidence);
    }
    if whole < begun {
        evidence.note(RuleId::ReportCut, None, "dcgmi's JSON is not whole");
    }
    true
}

fn root(document: &Value) -> Option<&Value> {
    ROOTS.iter().find_map(|name| document.get(name))
}

fn add_iteration(outer: &Value, root: &Value, run: &mut Run) {
    // Versions differ in which fields stand beside the root, and which in it.
    let field = |name: &str| outer.get(name).or(root.get(name)).unwrap_or(&Value::Null);
    let serial = |value: &Value| json::text(value).as_deref().and_then(Serial::parse);
    for (id, value) in field("GPU Device Serials")
        .as_object()
        .into_iter()
        .flatten()
    {
        run.serials
            .extend(id.parse().ok().map(|id| (id, serial(value))));
    }
    let groups = items(field("entity_groups")).filter(|group| group["entity_group"] == "GPU");
    for entity in groups.flat_map(|group| items(&group["entities"])) {
        run.serials
            .extend(gpu(entity).map(|id| (id, serial(&entity["serial_num"]))));
    }
    if let Some(error) = field("runtime_error").as_str() {
        run.runtime_error = Some(error.into());
    }
    for category in items(&root["test_categories"]) {
        let is_hardware = category["category"] != "Deployment";
        run.results
            .extend(items(&category["tests"]).flat_map(|test| results(test, is_hardware)));
    }
}

fn results(test: &Value, is_hardware: bool) -> Vec<TestResult> {
    let parse = |result: &Value| TestResult {
        test: test["name"].as_str().unwrap_or("a test").into(),
        is_hardware,
        gpu: gpu(result),
        status: Status::parse(result["status"].as_str().unwrap_or_default()),
        errors: errors(&result["warnings"]),
    };
    let mut results = Vec::from_iter(items(&test["results"]).map(parse));
    let Some(mut summary) = test.get("test_summary").map(parse) else {
        return results;
    };

    // The summary repeats each GPU's errors, and is the only place for those that name no GPU.
    let told = BTreeSet::from_iter(results.iter().flat_map(|result| &result.errors));
    summary.errors.retain(|error| !told.contains(error));
    let has_failure = results.iter().any(|result| result.status == Status::Fail);
    if summary.errors.is_empty() && (summary.status != Status::Fail || has_failure) {
        return results;
    }
    if summary
        .errors
        .iter()
        .all(|error| error.id == Some(PERSISTENCE_MODE))
    {
        // That explains the GPUs' failures, which have no errors of their own.
        for result in results
            .iter_mut()
            .filter(|result| result.status == Status::Fail && result.errors.is_empty())
        {
            result.errors.extend(summary.errors.first().cloned());
        }
    }
    results.push(summary);
    results
}

fn gpu(result: &Value) -> Option<u32> {
    if result
        .get("entity_group")
        .is_some_and(|group| group != "GPU")
    {
        return None;
    }
    ["gpu_id", "entity_id", "gpu_ids"]
        .iter()
        .find_map(|key| json::text(&result[key]))?
        .parse()
        .ok()
}

/// Before version 3.2, `warnings` is a string or a list of strings, with no ids.
fn errors(warnings: &Value) -> Vec<TestError> {
    let parse = |warning: &Value| {
        let text = [&warning["warning"], &warning["warnings"], warning]
            .into_iter()
            .find_map(Value::as_str);
        let message = text.unwrap_or_default();
        TestError {
            id: warning["error_id"]
                .as_u64()
                .map(|id| u32::try_from(id).unwrap_or(u32::MAX))
                .or_else(|| messages::id(message)),
            message: message.into(),
        }
    };
    let alone =
        Some(warnings).filter(|warnings| warnings.as_str().is_some_and(|text| !text.is_empty()));
    items(warnings).chain(alone).map(parse).collect()
}
