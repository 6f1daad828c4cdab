//! One NVIDIA GPU's fields, which XML, text and CSV spell differently and drivers rename.

use wattchdog_text::number;

use super::{figures, leading_number, squash};
use crate::{Card, Evidence, GpuUuid, PciAddress, Phase, RuleId, Serial};

/// DCGM's limit.
const MOST_RETIRED_PAGES: f64 = 63.0;
/// An idle card keeps a little memory for itself.
const IDLE_MIB: f64 = 600.0;
/// The temperature and the performance state, in each format. A working card has no error for these,
/// as it may for a fan's speed.
const VITAL_SIGNS: [&str; 5] = [
    "temperaturegputemp",
    "temperaturegpucurrenttemp",
    "temperaturegpu",
    "performancestate",
    "pstate",
];

/// The path of each, as it was written, and its value.
pub type Fields = Vec<(String, String)>;

#[derive(Clone)]
enum Health {
    /// The rule for a yes.
    Flag(RuleId),
    /// A flag that is weighed with the card's other readings.
    Slowdown,
    Uncorrected,
    /// For single-bit errors, or for double.
    Retired(usize),
    Recovery,
    FabricState,
    /// The values that are well.
    Fabric(&'static [&'static str]),
}

fn health(path: &str) -> Option<Health> {
    let has = |words: &[&str]| words.iter().any(|word| path.contains(word));
    let ends = |words: &[&str]| words.iter().any(|word| path.ends_with(word));
    Some(match () {
        _ if has(&["remap"]) && has(&["failure"]) => Health::Flag(RuleId::RemapFailure),
        _ if has(&["remap", "retiredpages", "repair"]) && has(&["pending"]) => {
            Health::Flag(RuleId::RemapPending)
        }
        _ if ends(&["thresholdexceeded"]) => Health::Flag(RuleId::SramThreshold),
        _ if ends(&["unrepairablememory"]) => Health::Flag(RuleId::MemoryUnrepairable),
        _ if ends(&["resetrequired", "drainandresetrecommended"]) => {
            Health::Flag(RuleId::RecoveryReset)
        }
        _ if ends(&["hwslowdown", "hwthermalslowdown", "hwpowerbrakeslowdown"])
            && !has(&["counters"]) =>
        {
            Health::Slowdown
        }
        _ if path.starts_with("fabric") && ends(&["routeunhealthy"]) => {
            Health::Flag(RuleId::FabricUnhealthy)
        }
        _ if path.starts_with("retiredpages") && !has(&["list", "address"]) => {
            Health::Retired(usize::from(has(&["double", "dbe"])))
        }
        _ if path.starts_with("eccerrors")
            && has(&["volatile"])
            && has(&["uncorrect", "doublebit"]) =>
        {
            Health::Uncorrected
        }
        _ if ends(&["recoveryaction"]) => Health::Recovery,
        _ if path == "fabricstate" => Health::FabricState,
        _ if path == "fabricstatus" => Health::Fabric(&["success"]),
        _ if path == "fabrichealthsummary" => Health::Fabric(&["healthy"]),
        _ if path == "fabrichealthbandwidth" => Health::Fabric(&["full"]),
        _ => return None,
    })
}

/// The rule for an action that the driver names. `Ok(None)` if it names none.
pub fn recovery(action: &str) -> Result<Option<RuleId>, ()> {
    match &*squash(action) {
        "none" => Ok(None),
        "drainp2p" => Ok(Some(RuleId::RecoveryDrain)),
        action if action.contains("imex") => Ok(Some(RuleId::RecoveryImex)),
        action if action.contains("reboot") => Ok(Some(RuleId::RecoveryReboot)),
        action if action.contains("reset") => Ok(Some(RuleId::RecoveryReset)),
        _ => Err(()),
    }
}

/// `580.105.08`, and not `N/A` or a notice that the field is deprecated.
pub fn is_version(text: &str) -> bool {
    text.contains('.')
        && text
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
}

/// `GRID A100-4C`, `NVIDIA A10-24Q`, or a Jetson's.
pub fn is_virtual(model: &str) -> bool {
    let size = model
        .rsplit_once('-')
        .and_then(|(_, last)| last.strip_suffix(['A', 'B', 'C', 'Q']));
    model.starts_with("GRID ")
        || model.contains("(nvgpu)")
        || size.is_some_and(|size| size.parse::<u8>().is_ok())
}

/// An X server has a graphics process on every card. If that does any work, the card's memory and utilisation show it.
fn has_working_process(fields: &[(String, &str)]) -> bool {
    let of_processes = |name: &'static str| {
        fields
            .iter()
            .filter(move |(path, _)| path.starts_with("processes") && path.ends_with(name))
    };
    let is_only_graphics =
        of_processes("type").count() > 0 && of_processes("type").all(|(_, kind)| *kind == "G");
    of_processes("id").count() > 0 && !is_only_graphics
}

/// `known` is what the format says of the card outside its fields. Returns the card's place.
pub fn judge(fields: &Fields, known: Card, evidence: &mut Evidence) -> Option<usize> {
    let squashed = Vec::from_iter(
        fields
            .iter()
            .map(|(path, value)| (squash(path), value.trim())),
    );
    let get = |names: &[&str]| {
        squashed
            .iter()
            .find(|field| names.contains(&&*field.0))
            .map(|field| field.1)
    };
    let (uuid, model) = (
        get(&["uuid", "gpuuuid"]),
        get(&["productname", "name", "gpuname"]).filter(|name| !number::is_missing(name)),
    );
    let mode = get(&["gpuvirtualizationmodevirtualizationmode"]);
    let is_real = !mode.is_some_and(|mode| mode.eq_ignore_ascii_case("vgpu"))
        && !model.is_some_and(is_virtual);
    let figure = |names: &[&str]| get(names).and_then(leading_number);
    let at = evidence.card(Card {
        uuid: uuid.and_then(GpuUuid::parse).filter(|_| is_real),
        serial: get(&["serial", "serialnumber", "gpuserial"])
            .and_then(Serial::parse)
            .filter(|_| is_real),
        model: model.map(String::from),
        pci: known
            .pci
            .or(get(&["pcibusid", "gpubusid"]).and_then(PciAddress::find)),
        index: figure(&["index"]).map(|index| index as u32).or(known.index),
        is_listed: true,
        is_in_use: has_working_process(&squashed)
            || figure(&["fbmemoryusageused", "memoryusedmib", "memoryused"])
                .is_some_and(|used| used > IDLE_MIB)
            || figure(&["utilizationgpuutil", "utilizationgpu", "processcount"])
                .is_some_and(|busy| busy > 0.0),
        pcie_width: figure(&[
            "pcipcigpulinkinfolinkwidthscurrentlinkwidth",
            "pcigpulinkinfolinkwidthcurrent",
            "pcielinkwidthcurrent",
        ])
        .map(|lanes| lanes as u32),
        active_nvlinks: figure(&["nvlinkactive"]).map(|links| links as u32),
        readings: figures::readings(&squashed),
        slowdown: figures::slowdown(&squashed),
        ..known
    })?;
    if let Some(version) = get(&["driverversion"]).filter(|version| is_version(version)) {
        evidence.driver = Some(version.into());
    }
    evidence.phases.insert(Phase::Identity);
    if let Some(uuid) = uuid.filter(|uuid| GpuUuid::is_damaged(uuid)) {
        evidence.note(RuleId::ReportMangled, Some(at), &format!("UUID: {uuid}"));
    } else if uuid.is_some()
        && evidence.cards[at].uuid.is_none()
        && evidence.cards[at].serial.is_none()
    {
        evidence.note(
            RuleId::GpuUnnamed,
            Some(at),
            &format!("{}: {}", model.unwrap_or("UUID"), uuid.unwrap_or_default()),
        );
    }

    let (mut retired, mut is_examined) = ([0.0_f64; 2], false);
    for ((name, _), (path, value)) in fields.iter().zip(&squashed) {
        let (kind, plain) = (health(path), squash(value));
        let rule = match kind {
            _ if plain == "gpuislost" => Some(RuleId::GpuLost),
            _ if plain == "gpurequiresreset" => Some(RuleId::RecoveryReset),
            None if !VITAL_SIGNS.contains(&&**path) => None,
            _ if plain == "unknownerror" || plain == "err" => Some(RuleId::GpuFieldError),
            None => None,
            Some(_)
                if plain.contains("deprecated")
                    || number::is_missing(value) && plain != "none" && !plain.is_empty() =>
            {
                None
            }
            Some(kind) => {
                is_examined = true;
                weigh(kind, value, &plain, &mut retired).unwrap_or(Some(RuleId::ReportMangled))
            }
        };
        if let Some(rule) = rule {
            evidence.note(rule, Some(at), &format!("{name}: {value}"));
        }
    }
    if retired[0] + retired[1] >= MOST_RETIRED_PAGES {
        evidence.note(
            RuleId::PagesFull,
            Some(at),
            &format!(
                "retired pages: {} for single-bit errors, {} for double",
                retired[0], retired[1]
            ),
        );
    }
    if get(&["eccmodecurrentecc", "eccmodecurrent"]) == Some("Disabled") {
        evidence.note(RuleId::EccOff, Some(at), "ECC mode: Disabled");
    }
    let has_remap = squashed.iter().any(|(path, value)| {
        path.contains("remap") && path.contains("failure") && !number::is_missing(value)
    });
    if get(&["migmodecurrentmig", "migmodecurrent"]) == Some("Enabled") && !has_remap {
        evidence.note(RuleId::RemapHidden, Some(at), "MIG mode: Enabled");
    }
    evidence.cards[at].is_examined |= is_examined;
    evidence
        .phases
        .extend(is_examined.then_some(Phase::Hardware));
    Some(at)
}

/// Whether a squashed value says yes. `None` if it says neither yes nor no.
pub fn flag(plain: &str) -> Option<bool> {
    match plain {
        "yes" | "true" | "active" | "1" => Some(true),
        "no" | "false" | "notactive" | "0" => Some(false),
        _ => None,
    }
}

/// The rule that a value calls for. An error if the field cannot have that value.
fn weigh(
    kind: Health,
    value: &str,
    plain: &str,
    retired: &mut [f64; 2],
) -> Result<Option<RuleId>, ()> {
    let count = || value.parse::<u64>().map(|count| count as f64).map_err(drop);
    match kind {
        Health::Flag(rule) => Ok(flag(plain).ok_or(())?.then_some(rule)),
        Health::Slowdown => flag(plain).map(|_| None).ok_or(()),
        Health::Uncorrected => count().map(|count| (count > 0.0).then_some(RuleId::EccVolatile)),
        Health::Retired(cause) => {
            retired[cause] = retired[cause].max(count()?);
            Ok(None)
        }
        Health::Recovery => recovery(value),
        Health::FabricState => Ok((plain != "completed").then_some(RuleId::FabricWaiting)),
        Health::Fabric(well) => Ok((!well.contains(&plain)).then_some(RuleId::FabricUnhealthy)),
    }
}

/// With several cards listed and more counted, a piece may be gone from between two of them. One card
/// alone is what `-i` gives.
pub fn check_gaps(attached: Option<f64>, cards: &[usize], evidence: &mut Evidence) {
    if cards.len() > 1 && attached.is_some_and(|attached| attached > cards.len() as f64) {
        evidence.doubt(cards, "the report lacks some of its GPUs");
    }
}

/// A report counts the GPUs in its head.
pub fn check_count(attached: Option<f64>, listed: usize, evidence: &mut Evidence) {
    evidence.has_card_list = true;
    match attached {
        Some(attached) if attached > listed as f64 => evidence.note(
            RuleId::GpuUnlisted,
            None,
            &format!("it counts {attached} GPUs, and lists {listed}"),
        ),
        Some(0.0) => evidence.note(RuleId::GpuLost, None, "it counts no GPU"),
        _ if listed == 0 => evidence.note(RuleId::ReportCut, None, "it lists no GPU"),
        _ => {}
    }
}

/// For a whole report of one card. A cut from its middle joins its name to the next card's flags.
pub fn check_whole(fields: &Fields, card: usize, is_spliced: bool, evidence: &mut Evidence) {
    let find =
        |wanted: &dyn Fn(&str) -> bool| fields.iter().find(|field| wanted(&squash(&field.0)));
    let stated = find(&|path| path == "pcipcibusid" || path == "pcibusid")
        .and_then(|field| PciAddress::find(&field.1));
    if is_spliced || stated.is_some_and(|stated| Some(stated) != evidence.cards[card].pci) {
        evidence.note(
            RuleId::ReportCut,
            Some(card),
            "a part of its report is missing",
        );
        evidence.doubt(&[card], "a part of the report is missing");
    }
    let has_rows =
        find(&|path| path.starts_with("remappedrows") && path.len() > "remappedrows".len())
            .is_some();
    if has_rows && find(&|path| path.contains("remap") && path.contains("failure")).is_none() {
        evidence.note(
            RuleId::ReportMangled,
            Some(card),
            "its remapped rows lack their failure flag",
        );
    }
}

#[cfg(test)]
mod process_tests {
    use super::has_working_process;

    #[test]
    fn only_an_x_server_leaves_a_card_idle() {
        let has = |kinds: &[&str]| {
            let fields = kinds.iter().flat_map(|kind| {
                [
                    ("processesprocessinfopid".into(), "7"),
                    ("processesprocessinfotype".into(), *kind),
                ]
            });
            has_working_process(&Vec::from_iter(fields))
        };
        assert!(!has(&[]) && !has(&["G", "G"]));
        assert!(has(&["G", "C"]) && has(&["C+G"]));
    }
}
