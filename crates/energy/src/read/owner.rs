//! Who held a card, or made some tokens, by the labels of a series or the cells of a row.

use super::identity::{Key, tidy};
use super::vocabulary::Words;

/// The labels that Kubernetes gives a workload. A scrape may give the exporter's under the same names.
const WORKLOAD: [&str; 3] = ["pod", "namespace", "container"];
const JOB: [&str; 5] = [
    "hpc job",
    "slurm job",
    "slurm job id",
    "slurm jobid",
    "job id",
];
const MODEL: [&str; 2] = ["model", "served model"];
const MIG_ID: &str = "gpu i id";
const MIG_PROFILE: &str = "gpu i profile";

/// What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Owner {
    /// The value of the label that the split is by.
    pub group: String,
    pub model: String,
    pub pod: String,
    pub namespace: String,
    pub cluster: String,
    /// Slurm's, and never Prometheus's `job`.
    pub job: String,
    /// Every name and address of its host, without a port.
    pub hosts: Vec<String>,
    /// Where the pod came as `exported_pod`: the namespace of the exporter that was scraped.
    pub exporter_namespace: Option<String>,
    /// The value of each of [`super::Options::kept_labels`].
    pub kept: Vec<String>,
    pub slice: Option<MigSlice>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MigSlice {
    pub id: String,
    /// Its compute units: 3 for the profile `3g.40gb`.
    pub size: u8,
}

impl Owner {
    pub(super) fn of<'a>(
        labels: impl Iterator<Item = (&'a str, &'a str)>,
        by: Option<&str>,
        kept: &[String],
    ) -> Self {
        let mut labels = Vec::from_iter(labels.map(|(name, value)| (plain(name), value.trim())));
        labels.retain(|(_, value)| !value.is_empty());
        let exact = |wanted: &str| {
            labels
                .iter()
                .find(|label| label.0 == wanted)
                .map(|label| label.1)
        };
        let value = |name: &str| spellings(name).iter().find_map(|name| exact(name));
        let is_someone =
            |value: &&str| !wattchdog_text::number::is_missing(value) && *value != "<none>";
        let first = |names: &[&str]| names.iter().find_map(|name| value(name)).filter(is_someone);
        let hosts = labels
            .iter()
            .filter(|label| matches!(Key::of(&label.0), Some(Key::Host(_))));
        let units = exact(MIG_PROFILE).and_then(|profile| profile.split_once('g')?.0.parse().ok());
        // Kubernetes has no capitals in its names, so any are a typist's.
        let lower = |name| tidy(name).to_lowercase();
        let size = units.filter(|units| *units > 0).unwrap_or(1);
        let kept_value = |name: &String| {
            value(&plain(name))
                .filter(is_someone)
                .map(tidy)
                .unwrap_or_default()
        };
        Self {
            kept: kept.iter().map(kept_value).collect(),
            slice: exact(MIG_ID).filter(is_someone).map(|id| MigSlice {
                id: id.into(),
                size,
            }),
            group: by
                .and_then(|by| value(&plain(by)))
                .map(tidy)
                .unwrap_or_default(),
            model: first(&MODEL).map(tidy).unwrap_or_default(),
            pod: first(&["pod"]).map(lower).unwrap_or_default(),
            namespace: first(&["namespace"]).map(lower).unwrap_or_default(),
            cluster: exact("cluster").map(tidy).unwrap_or_default(),
            // A prolog may write 0 for a card that has no job.
            job: first(&JOB)
                .filter(|job| *job != "0")
                .map(tidy)
                .unwrap_or_default(),
            hosts: hosts
                .map(|label| without_port(label.1).to_lowercase())
                .collect(),
            exporter_namespace: exact("exported pod")
                .map(|_| exact("namespace").unwrap_or_default().into()),
        }
    }

    /// Whether a column of a power log may say who held the card.
    pub(super) fn is_named_by(column: &str, by: &str, kept: &[String]) -> bool {
        let asked = Vec::from_iter(kept.iter().map(String::as_str).chain([by]).map(plain));
        let usual = WORKLOAD.into_iter().chain(JOB).chain([MIG_ID, MIG_PROFILE]);
        let mut names = usual.chain(asked.iter().map(String::as_str));
        let column = plain(column);
        names.any(|name| spellings(name).contains(&column))
    }

    /// Equal for the counters of one engine, whichever labels each was scraped under.
    pub(crate) fn engine(&self) -> Self {
        let hosts = if self.pod.is_empty() {
            self.hosts.clone()
        } else {
            Vec::new()
        };
        Self {
            hosts,
            exporter_namespace: None,
            ..self.clone()
        }
    }

    /// The same labels, once its pod has turned out to be the exporter's.
    pub(crate) fn without_workload(&self, by: &str) -> Self {
        let is_by_workload = WORKLOAD.contains(&plain(by).trim_end_matches(" name"));
        Self {
            group: if is_by_workload {
                String::new()
            } else {
                self.group.clone()
            },
            pod: String::new(),
            namespace: String::new(),
            ..self.clone()
        }
    }
}

pub(crate) fn plain(name: &str) -> String {
    let name = Words::of(name).joined();
    ["tags ", "labels "]
        .iter()
        .find_map(|group| name.strip_prefix(group))
        .unwrap_or(&name)
        .to_owned()
}

/// Best first. Prometheus renames a label `exported_*` where the scrape has one of the same name.
fn spellings(name: &str) -> [String; 3] {
    [
        format!("exported {name}"),
        name.to_owned(),
        format!("{name} name"),
    ]
}

fn without_port(host: &str) -> &str {
    match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    }
}
