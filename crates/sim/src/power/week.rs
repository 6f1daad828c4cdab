//! A week of 32 H100s under Kubernetes, as dcgm-exporter and vLLM show it, with its true bill.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::{Range, RangeInclusive};

use fastrand::Rng;
use wattchdog_energy::read::{Options, tokens};
use wattchdog_energy::usage::{Fleet, FleetBuilder, Intake, Question, Subject};

use super::{HOUR, START, normal};

pub const DAY: f64 = 24.0 * HOUR;
pub const CARDS: usize = 32;
pub const BARE_W: f64 = 71.8;
pub const PARKED_W: f64 = 121.6;
const PROBE_EVERY: f64 = 30.0;
/// The compute units of the MIG card's slices.
const SLICES: [u8; 4] = [3, 2, 1, 1];

/// When the fleet's dcgm-exporter took the metric names of version 4.9.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Upgrade {
    Never,
    Midweek,
    Before,
}

#[derive(Clone, Debug)]
pub struct Week {
    pub seed: u64,
    pub interval: f64,
    pub upgrade: Upgrade,
    /// Prometheus keeps the exporter's own `pod`, and renames the workload's `exported_pod`.
    pub has_exported_labels: bool,
    /// From then on, the notebook and the forgotten server are gone and their cards train.
    pub fixed_at: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Doing {
    Work,
    Rest,
    /// At rest but for a liveness probe, which a reading sometimes catches.
    Probes,
    Spin,
}

#[derive(Clone, Debug)]
struct Pod {
    namespace: &'static str,
    workload: &'static str,
    name: String,
    model: Option<&'static str>,
    doing: Doing,
}

/// What was really used under one name.
#[derive(Clone, Debug, Default)]
pub struct Truth {
    pub gpu_hours: f64,
    pub idle_gpu_hours: f64,
    pub unread_gpu_hours: f64,
    pub energy_wh: f64,
    pub output_tokens: f64,
}

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Telemetry {
    /// Unix seconds and values.
    pub series: BTreeMap<Labels, Vec<(f64, f64)>>,
    /// By namespace, workload and model. All are empty for nobody.
    pub bill: BTreeMap<[&'static str; 3], Truth>,
}

/// The moments of one week, in seconds.
struct Script {
    notebook_left: f64,
    hang: Range<f64>,
    /// Of the first node's exporter.
    outage: Range<f64>,
    jobs: Vec<Range<f64>>,
}

impl Script {
    fn of(rng: &mut Rng) -> Self {
        let mut after = |start: f64, shortest: f64, longest: f64| {
            start + shortest + rng.f64() * (longest - shortest)
        };
        let hang = after(4.0 * DAY, 0.0, DAY);
        let outage = after(2.0 * DAY, 2.0 * HOUR, 12.0 * HOUR);
        let mut script = Self {
            notebook_left: after(0.0, 0.5 * DAY, 2.0 * DAY),
            hang: hang..after(hang, 6.0 * HOUR, 14.0 * HOUR),
            outage: outage..after(outage, HOUR, 4.0 * HOUR),
            jobs: Vec::new(),
        };
        let mut end = 0.0;
        while end < 7.0 * DAY {
            let start = after(end, 0.1 * HOUR, 2.0 * HOUR);
            end = after(start, 0.3 * HOUR, 3.0 * HOUR);
            script.jobs.push(start..end);
        }
        script
    }
}

/// A suffix as Kubernetes makes them.
fn suffix(seed: usize, length: usize) -> String {
    let letters = b"bcdfghjklmnpqrstvwxz2456789";
    let mut rng = Rng::with_seed(seed as u64);
    (0..length)
        .map(|_| char::from(letters[rng.usize(..letters.len())]))
        .collect()
}

impl Week {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            interval: 60.0,
            upgrade: Upgrade::Never,
            has_exported_labels: false,
            fixed_at: None,
        }
    }

    /// In microseconds.
    pub fn span() -> Range<i64> {
        (START * 1e6) as i64..((START + 7.0 * DAY) * 1e6) as i64
    }

    /// The pods on a card, or on each of its MIG slices.
    fn pods(&self, script: &Script, card: usize, time: f64) -> Vec<Option<Pod>> {
        let pod = |namespace, workload, ending: String, model, doing| {
            Some(Pod {
                namespace,
                workload,
                name: format!("{workload}-{ending}"),
                model,
                doing,
            })
        };
        let deployed = |revision: usize, replica: usize| {
            format!(
                "{}-{}",
                suffix(revision, 10),
                suffix(100 * revision + replica + 1000, 5)
            )
        };
        let work_if = |works: bool| if works { Doing::Work } else { Doing::Rest };
        let is_office_time = time < 5.0 * DAY && (9.0 * HOUR..17.0 * HOUR).contains(&(time % DAY));
        let is_fixed = self.fixed_at.is_some_and(|at| time >= at);
        match card {
            0..16 => {
                let ending = deployed((time / (2.0 * DAY)) as usize, card / 8);
                vec![pod(
                    "inference",
                    "llama-70b",
                    ending,
                    Some("llama-70b"),
                    Doing::Work,
                )]
            }
            16 | 17 => {
                vec![pod(
                    "support",
                    "helpdesk",
                    deployed(7, 0),
                    Some("mistral-7b"),
                    work_if(is_office_time),
                )]
            }
            18 | 19 if is_fixed => vec![pod("training", "finetune", "0".into(), None, Doing::Work)],
            18 => vec![pod(
                "research",
                "notebook",
                "0".into(),
                None,
                work_if(time < script.notebook_left),
            )],
            19 => {
                let ending = deployed(10 + (time / (0.5 * DAY)) as usize, 0);
                vec![pod(
                    "sales",
                    "old-demo",
                    ending,
                    Some("phi-3"),
                    Doing::Probes,
                )]
            }
            20..24 => {
                let doing = if script.hang.contains(&time) {
                    Doing::Spin
                } else {
                    Doing::Work
                };
                vec![pod("training", "pretrain", "worker-0".into(), None, doing)]
            }
            24 => vec![
                pod("search", "embedder", "0".into(), None, Doing::Work),
                pod("research", "scratch", "0".into(), None, Doing::Rest),
                None,
                None,
            ],
            25 => vec![
                pod("search", "reranker", "0".into(), None, Doing::Work),
                pod("support", "speech", "0".into(), None, Doing::Work),
            ],
            26 | 27 => {
                let job = script.jobs.iter().position(|job| job.contains(&time));
                vec![job.and_then(|job| pod("batch", "eval", suffix(job, 5), None, Doing::Work))]
            }
            _ => vec![None],
        }
    }

    fn card_labels(&self, card: usize, slice: Option<usize>, pod: Option<&Pod>) -> Labels {
        let mut labels = vec![
            ("Hostname", format!("node{}", card / 8)),
            ("UUID", format!("GPU-{card:08}-0000-0000-0000-000000000000")),
            ("gpu", (card % 8).to_string()),
            ("instance", format!("10.0.0.{}:9400", card / 8)),
            ("job", "dcgm-exporter".into()),
            ("modelName", "NVIDIA H100 80GB HBM3".into()),
        ];
        if let Some(slice) = slice {
            labels.push(("GPU_I_ID", (slice + 1).to_string()));
            labels.push((
                "GPU_I_PROFILE",
                format!("{}g.{}gb", SLICES[slice], 10 * SLICES[slice]),
            ));
        }
        let mut names = ["namespace", "pod"];
        if self.has_exported_labels {
            labels.push(("namespace", "gpu-operator".into()));
            labels.push((
                "pod",
                format!("nvidia-dcgm-exporter-{}", suffix(card / 8, 5)),
            ));
            names = ["exported_namespace", "exported_pod"];
        }
        if let Some(pod) = pod {
            labels.extend(
                names
                    .into_iter()
                    .zip([pod.namespace.into(), pod.name.clone()]),
            );
        }
        labels
    }

    pub fn telemetry(&self) -> Telemetry {
        let mut rng = Rng::with_seed(self.seed);
        let script = Script::of(&mut rng);
        let mut telemetry = Telemetry::default();
        let mut totals = BTreeMap::<String, f64>::new();
        for poll in 0..(7.0 * DAY / self.interval) as usize {
            let time = poll as f64 * self.interval;
            let mut engines = BTreeMap::new();
            for card in 0..CARDS {
                let pods = self.pods(&script, card, time);
                let is_read = card >= 8 || !script.outage.contains(&time);
                self.poll_card(&mut telemetry, &mut rng, (card, time), &pods, is_read);
                engines.extend(
                    pods.into_iter()
                        .flatten()
                        .filter(|pod| pod.model.is_some())
                        .map(|pod| (pod.name.clone(), pod)),
                );
            }
            for (name, pod) in engines {
                let total = totals.entry(name).or_default();
                let labels = vec![
                    ("__name__", "vllm:generation_tokens_total".into()),
                    ("model_name", pod.model.unwrap_or_default().into()),
                    ("namespace", pod.namespace.into()),
                    ("pod", pod.name.clone()),
                ];
                telemetry
                    .series
                    .entry(labels)
                    .or_default()
                    .push((START + time, *total));
                let made = match pod.doing {
                    Doing::Work => (self.interval * (500.0 + 1000.0 * rng.f64())).round(),
                    Doing::Probes => {
                        ((time + self.interval) / PROBE_EVERY).floor()
                            - (time / PROBE_EVERY).floor()
                    }
                    Doing::Rest | Doing::Spin => 0.0,
                };
                *total += made;
                telemetry.truth(Some(&pod)).output_tokens += made;
            }
        }
        telemetry
    }

    fn poll_card(
        &self,
        telemetry: &mut Telemetry,
        rng: &mut Rng,
        (card, time): (usize, f64),
        pods: &[Option<Pod>],
        is_read: bool,
    ) {
        let is_mig = pods.len() == SLICES.len();
        let doing = |pod: &Option<Pod>| pod.as_ref().map(|pod| pod.doing);
        let watts = match doing(&pods[0]) {
            Some(Doing::Work) => 380.0 + 270.0 * rng.f64(),
            Some(Doing::Spin) => PARKED_W + 12.0 + normal(rng),
            Some(Doing::Rest | Doing::Probes) => PARKED_W + 0.5 * normal(rng),
            None => BARE_W + 0.5 * normal(rng),
        };
        let is_renamed = match self.upgrade {
            Upgrade::Never => false,
            Upgrade::Midweek => time > 3.5 * DAY + card as f64 / 8.0 * HOUR,
            Upgrade::Before => true,
        };
        for (place, pod) in pods.iter().enumerate() {
            let share = if is_mig {
                f64::from(SLICES[place]) / 7.0
            } else {
                1.0 / pods.len() as f64
            };
            let hours = share * self.interval / HOUR;
            let truth = telemetry.truth(pod.as_ref());
            truth.gpu_hours += hours;
            if !is_read {
                truth.unread_gpu_hours += hours;
                continue;
            }
            truth.energy_wh += hours * watts;
            if doing(pod) != Some(Doing::Work) {
                truth.idle_gpu_hours += hours;
            }

            let percent = match doing(pod) {
                Some(Doing::Work) => f64::from(rng.u8(35..=100)),
                Some(Doing::Spin) => 100.0,
                Some(Doing::Probes) if rng.u8(..20) == 0 => f64::from(rng.u8(3..25)),
                _ => 0.0,
            };
            let mebibytes = if pod.is_some() { 18_000.0 } else { 4.0 };
            let watts = (watts * 1000.0).round() / 1000.0;
            let utilisation = match (is_mig, is_renamed) {
                (true, false) => ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", percent / 100.0),
                (true, true) => ("DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", percent / 100.0),
                (false, false) => ("DCGM_FI_DEV_GPU_UTIL", percent),
                (false, true) => ("DCGM_FI_DEV_GPU_UTIL_RATIO", percent / 100.0),
            };
            let others = match is_renamed {
                false => [
                    ("DCGM_FI_DEV_POWER_USAGE", watts),
                    ("DCGM_FI_DEV_FB_USED", mebibytes),
                ],
                true => [
                    ("DCGM_FI_DEV_BOARD_POWER_WATTS", watts),
                    ("DCGM_FI_DEV_FB_USED_BYTES", mebibytes * 1_048_576.0),
                ],
            };
            let labels = self.card_labels(card, is_mig.then_some(place), pod.as_ref());
            for (name, value) in others.into_iter().chain([utilisation]) {
                let series = [("__name__", name.to_owned())]
                    .into_iter()
                    .chain(labels.clone())
                    .collect();
                telemetry
                    .series
                    .entry(series)
                    .or_default()
                    .push((START + time, value));
            }
        }
    }
}

impl Telemetry {
    fn truth(&mut self, pod: Option<&Pod>) -> &mut Truth {
        let name = pod.map_or([""; 3], |pod| {
            [pod.namespace, pod.workload, pod.model.unwrap_or_default()]
        });
        self.bill.entry(name).or_default()
    }

    /// Each series as Prometheus's text names it, with its samples.
    pub fn named(&self) -> impl Iterator<Item = (String, &[(f64, f64)])> {
        self.series.iter().map(|(labels, samples)| {
            let pairs = Vec::from_iter(
                labels[1..]
                    .iter()
                    .map(|(name, value)| format!("{name}=\"{value}\"")),
            );
            (
                format!("{}{{{}}}", labels[0].1, pairs.join(",")),
                samples.as_slice(),
            )
        })
    }

    /// What Prometheus answers for the samples of these Unix seconds.
    pub fn reply(&self, subject: Subject, times: RangeInclusive<f64>) -> String {
        let mut entries = Vec::new();
        for (labels, samples) in &self.series {
            if labels[0].1.starts_with("vllm") != (subject == Subject::Tokens) {
                continue;
            }
            let mut values = String::new();
            for (time, value) in samples.iter().filter(|(time, _)| times.contains(time)) {
                let _ = write!(values, "[{time},\"{value}\"],");
            }
            if values.pop().is_some() {
                let pairs = Vec::from_iter(
                    labels
                        .iter()
                        .map(|(name, value)| format!("\"{name}\":\"{value}\"")),
                );
                entries.push(format!(
                    "{{\"metric\":{{{}}},\"values\":[{values}]}}",
                    pairs.join(",")
                ));
            }
        }
        format!(
            "{{\"status\":\"success\",\"data\":{{\"resultType\":\"matrix\",\"result\":[{}]}}}}",
            entries.join(",")
        )
    }

    /// Reads it as from a server, in batches of so many hours. `change_at` is in seconds into the week.
    pub fn fleet(
        &self,
        question: &Question,
        hours_at_once: usize,
        change_at: Option<f64>,
    ) -> Fleet {
        let card_options = question.reading(Options::default());
        let token_options = Options {
            tokens: Some(tokens::Tokens::default()),
            ..card_options.clone()
        };
        let builder = FleetBuilder::new(
            Week::span(),
            0,
            change_at.map(|at| ((START + at) * 1e6) as i64),
        );
        let mut intake = Intake::new(builder, &card_options, &token_options).with_batches_of(1);
        for hour in (0..7 * 24).step_by(hours_at_once) {
            let [from, to] = [hour, hour + hours_at_once].map(|hour| START + hour as f64 * HOUR);
            let page = (from * 1e6) as i64 - 1..(to * 1e6) as i64 - 1;
            for subject in [Subject::Cards, Subject::Tokens] {
                intake
                    .add(subject, self.reply(subject, from..=to).as_bytes(), &page)
                    .expect("the replies are valid");
            }
        }
        intake
            .finish()
            .ok()
            .flatten()
            .expect("the week has readings")
    }
}
