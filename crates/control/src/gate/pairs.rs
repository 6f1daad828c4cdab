//! Runs a pool of nodes in rounds of pairs, as [`wattchdog_health::fabric`] directs, and gives each node its result.

use std::collections::BTreeMap;

use wattchdog_health::checks::{Group, Grouping};
use wattchdog_health::fabric::{
    Conclusion, FEW_NODES, Limits, Member, NodeResult, NodeVerdict, Outcome, Pair, Search, Usual,
};
use wattchdog_health::{RuleId, Verdict};

use super::partners::FEWEST_WITNESSES;
use super::test_run::{Blame, Trouble};
use super::{BatchRunEnd, Cause, Effect, Gate, Kind, Report, RequestId, Uid, Work};

/// Nothing here is stored. After a restart, the nodes are tested again.
#[derive(Default)]
pub(super) struct Searches {
    /// By the request that their nodes wait for.
    open: BTreeMap<RequestId, OpenSearch>,
    runs: BTreeMap<RequestId, PairRun>,
    /// What good pairs have reached, by instance type and zone.
    usual: BTreeMap<(String, String), Usual>,
}

struct OpenSearch {
    search: Search,
    step: usize,
    /// In the order of the search's members.
    nodes: Vec<Uid>,
    running: usize,
}

struct PairRun {
    search: RequestId,
    pair: Pair,
    /// A Job's run tells its outcome before its end.
    outcome: Option<Outcome>,
}

impl Searches {
    pub fn is_running(&self, run: RequestId) -> bool {
        self.runs.contains_key(&run)
    }

    pub fn knows_usual(&self, pool: &(String, String)) -> bool {
        self.usual.get(pool).is_some_and(|usual| !usual.is_empty())
    }
}

impl Gate {
    pub(super) fn start_pairs(&mut self, step: usize, mut nodes: Vec<Uid>) {
        let Some(Group {
            grouping: Grouping::Pairs { threshold },
            bus_bandwidth,
        }) = self.policy.checks[step].group
        else {
            return;
        };
        // The first two run together, so that one pair is likely to be good.
        nodes.sort_by_key(|uid| self.entries[uid].was_unknown_in_pairs());
        let member = |uid: &Uid| {
            let entry = &self.entries[uid];
            Member {
                name: entry.record.target.name.clone(),
                rack: entry.node.rack.clone(),
                is_doubted: entry.record.was_blamed_in_pairs(),
            }
        };
        // Two nodes from service show what is usual now, as after a change to the network.
        let served = nodes
            .iter()
            .filter(|uid| self.entries[*uid].is_good_in_service());
        let pool = self.entries[&nodes[0]].pool();
        if served.count() >= FEWEST_WITNESSES && nodes.len() <= FEW_NODES {
            self.pairs.usual.remove(&pool);
        }
        let earlier = self.pairs.usual.get(&pool).cloned().unwrap_or_default();
        let search = Search::new(
            nodes.iter().map(member).collect(),
            Limits {
                threshold,
                floor: bus_bandwidth,
                earlier,
            },
        );
        for uid in &nodes {
            self.edit(uid).reason = format!(
                "it is one of {} nodes that run nccl-tests in pairs",
                nodes.len()
            );
        }
        let id = self.begin_check(step, &nodes);
        self.pairs.open.insert(
            id,
            OpenSearch {
                search,
                step,
                nodes,
                running: 0,
            },
        );
        self.next_round(id);
    }

    /// A node that has gone, or has been let in or held meanwhile, is left out.
    fn next_round(&mut self, id: RequestId) {
        let Some(mut open) = self.pairs.open.remove(&id) else {
            return;
        };
        for (member, uid) in open.nodes.iter().enumerate() {
            if !self.awaits(uid, id) || self.entries[uid].record.is_gone() {
                open.search.withdraw(member);
            }
        }
        let pairs = open.search.next_round();
        if pairs.is_empty() {
            return self.end_search(id, &open);
        }
        open.running = pairs.len();
        for pair in pairs {
            let run = RequestId(self.next_serial());
            let targets = self.targets(&pair.map(|member| open.nodes[member].clone()));
            self.out.effects.push(Effect::Run(
                run,
                Box::new(self.policy.checks[open.step].clone()),
                targets,
            ));
            self.pairs.runs.insert(
                run,
                PairRun {
                    search: id,
                    pair,
                    outcome: None,
                },
            );
        }
        self.pairs.open.insert(id, open);
    }

    /// Each node of the pair has the same report.
    pub(super) fn pair_reported(&mut self, run: RequestId, report: &Report) {
        if let Some(run) = self
            .pairs
            .runs
            .get_mut(&run)
            .filter(|run| run.outcome.is_none())
        {
            let names = self.pairs.open[&run.search].search.names(run.pair);
            run.outcome = Some(Outcome::read(
                &names,
                &report.text,
                report.remark.as_deref(),
            ));
        }
    }

    pub(super) fn pair_not_started(&mut self, run: RequestId, why: String) {
        if let Some(run) = self.pairs.runs.get_mut(&run) {
            run.outcome = Some(Outcome::NotRun(why));
        }
    }

    pub(super) fn pair_ended(&mut self, run: RequestId, end: BatchRunEnd) {
        let Some(run) = self.pairs.runs.remove(&run) else {
            return;
        };
        let Some(open) = self.pairs.open.get_mut(&run.search) else {
            return;
        };
        let outcome = run.outcome.unwrap_or(match end {
            BatchRunEnd::TimedOut(how) => Outcome::Failed(how),
            BatchRunEnd::NotStarted(why) | BatchRunEnd::Ended(why) => Outcome::NotRun(why),
        });
        open.search.record(run.pair, outcome);
        open.running -= 1;
        if open.running == 0 {
            self.next_round(run.search);
        }
    }

    fn end_search(&mut self, id: RequestId, open: &OpenSearch) {
        let conclusion = open.search.conclusion();
        for (uid, result) in open.nodes.iter().zip(&conclusion.nodes) {
            if !self.awaits(uid, id) {
                continue;
            }
            let usual = self
                .pairs
                .usual
                .entry(self.entries[uid].pool())
                .or_default();
            for (setup, gbps) in &conclusion.usual {
                let known = usual.entry(setup.clone()).or_default();
                *known = known.max(*gbps);
            }
            self.tell_of_pairs(uid, result, &conclusion);
            self.conclude_pairs(uid, result);
        }
    }

    fn tell_of_pairs(&mut self, uid: &Uid, result: &NodeResult, all: &Conclusion) {
        let links = Vec::from_iter(
            all.links
                .iter()
                .filter(|link| link.nodes.contains(&result.name))
                .cloned(),
        );
        let mut message = format!("in pairs it is {}: {}", result.verdict, result.reason);
        for link in &links {
            message += &format!(
                "; the link between {} is {}: {}",
                link.nodes.join(" and "),
                link.verdict,
                link.reason
            );
        }
        let own = Conclusion {
            rounds: all.rounds,
            nodes: vec![result.clone()],
            links,
            usual: all.usual.clone(),
            warnings: all.warnings.clone(),
        };
        self.emit(uid, Kind::Paired, message).pairs = Some(Box::new(own));
    }

    /// A bad link keeps neither of its nodes back, since each is good with others.
    fn conclude_pairs(&mut self, uid: &Uid, result: &NodeResult) {
        let record = &self.entries[uid].record;
        let trouble = |rule: RuleId, verdict, blame| {
            let reason = format!(
                "{} ({})",
                rule.rule().map_or("", |rule| rule.meaning),
                result.reason
            );
            Some(Trouble {
                cause: Cause::Rule(rule),
                reason,
                verdict,
                blame,
            })
        };
        let is_unblamed = !record.was_blamed_in_pairs();
        let trouble = match result.verdict {
            NodeVerdict::Ok => None,
            NodeVerdict::Slow => trouble(RuleId::PairsSlow, Verdict::Config, Blame::Test),
            NodeVerdict::Failed => trouble(RuleId::PairsFailed, Verdict::Config, Blame::Test),
            // Its values were right, and the fleet has no third node to compare its speed with.
            NodeVerdict::Unknown if is_unblamed && result.lacks_only_peers => None,
            // It was in service, and nothing has been shown against it.
            NodeVerdict::Unknown
                if is_unblamed && record.flags.may_skip_tests && !record.is_gone() =>
            {
                return self.give_way(uid, "its runs in pairs gave no verdict");
            }
            NodeVerdict::Unknown => {
                trouble(RuleId::PairsUnknown, Verdict::Inconclusive, Blame::Ours)
            }
        };
        let entry = self.entry(uid);
        entry.work = Work::Queued;
        if let Some(test_run) = &mut entry.test_run {
            test_run.waits_since = None;
            test_run.end_check_with(trouble);
        }
        self.conclude(uid, None);
    }
}
