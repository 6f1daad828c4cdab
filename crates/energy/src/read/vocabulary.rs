//! What the name of a column, a field or a metric says that it holds.

use super::metrics;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Quantity {
    /// Watts.
    Power,
    /// A running total of joules.
    Energy,
    /// Percent of the time that a kernel ran.
    Utilisation,
    Processes,
    /// Watts.
    CpuPower,
    /// Running totals.
    OutputTokens,
    InputTokens,
    /// Output tokens a second.
    TokenRate,
    /// The seconds that a row's energy was measured over.
    Duration,
    /// MiB of a card's memory that are in use.
    Memory,
}

impl Quantity {
    pub fn is_draw(self) -> bool {
        matches!(self, Self::Power | Self::Energy)
    }
}

/// What a reading covers. Each contains those before it, so two scopes are never added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    Card,
    /// Nothing says. It is added like a card.
    Unnamed,
    Module,
    Node,
    Rack,
    Total,
}

impl Scope {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Card => "cards",
            Self::Unnamed => "unknown",
            Self::Module => "modules",
            Self::Node => "nodes",
            Self::Rack => "racks",
            Self::Total => "total",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Card => "the cards only, without their hosts",
            Self::Unnamed => "cards or whole nodes; the input does not say",
            Self::Module => "whole modules, with their CPUs",
            Self::Node => "whole nodes, at the wall",
            Self::Rack => "whole racks",
            Self::Total => "a total",
        }
    }
}

/// So many watts or joules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit {
    pub quantity: Quantity,
    pub size: f64,
}

impl Unit {
    /// As it stands after a number, where `MW` is not `mW`.
    pub fn of_cell(text: &str) -> Option<Self> {
        match text {
            "MW" => Self::of_word("megawatts"),
            "MJ" => Self::of_word("megajoules"),
            "MWh" => Some(Self {
                quantity: Quantity::Energy,
                size: 3.6e9,
            }),
            _ => Self::of_word(&text.to_lowercase()),
        }
    }

    fn of_word(word: &str) -> Option<Self> {
        let (quantity, size) = match word
            .strip_suffix('s')
            .filter(|stem| stem.len() > 3)
            .unwrap_or(word)
        {
            "w" | "watt" => (Quantity::Power, 1.0),
            "kw" | "kilowatt" => (Quantity::Power, 1e3),
            "megawatt" => (Quantity::Power, 1e6),
            "mw" | "milliwatt" => (Quantity::Power, 1e-3),
            "uw" | "µw" | "μw" | "microwatt" => (Quantity::Power, 1e-6),
            "j" | "joule" => (Quantity::Energy, 1.0),
            "kj" | "kilojoule" => (Quantity::Energy, 1e3),
            "megajoule" => (Quantity::Energy, 1e6),
            "mj" | "millijoule" => (Quantity::Energy, 1e-3),
            "uj" | "µj" | "μj" | "microjoule" => (Quantity::Energy, 1e-6),
            "wh" => (Quantity::Energy, 3600.0),
            "kwh" => (Quantity::Energy, 3.6e6),
            _ => return None,
        };
        Some(Self { quantity, size })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Meaning {
    pub name: String,
    pub quantity: Quantity,
    /// What one of its units is worth, if the name says.
    pub scale: Option<f64>,
    /// Of several that describe one device, the lowest is used.
    pub rank: u8,
    pub scope: Scope,
    /// What is left of the name, which may name a device: `gpu0` of `gpu0_power`.
    pub rest: String,
}

const POWER: &[&str] = &[
    "power",
    "pwr",
    "powerdraw",
    "wattage",
    "leistung",
    "puissance",
    "potencia",
];
const UTILISATION: &[&str] = &[
    "util",
    "utilization",
    "utilisation",
    "use",
    "usage",
    "activity",
    "busy",
    "gputl",
    "load",
];
const PROCESSES: &[&str] = &["processes", "procs", "nprocs", "pids", "apps"];
/// Settings, summaries and parts.
const NOT_DRAW: &[&str] = &[
    "limit",
    "limits",
    "cap",
    "capping",
    "max",
    "maximum",
    "min",
    "minimum",
    "default",
    "enforced",
    "management",
    "state",
    "status",
    "brake",
    "violation",
    "violations",
    "throttle",
    "throttling",
    "factor",
    "profile",
    "mode",
    "smoothing",
    "memory",
    "mem",
    "ram",
    "dram",
    "vram",
    "hbm",
    "fan",
    "soc",
    "peak",
    "target",
    "cost",
    "price",
    "reason",
    "reasons",
    "tdp",
    "budget",
    "threshold",
    "capacity",
    "rated",
    "per",
    "efficiency",
    "std",
    "stddev",
    "apparent",
    "reactive",
    "container",
    "process",
    "pod",
    "vm",
    "pct",
    "percent",
    "info",
    "time",
    "seconds",
];
const NOT_COMPUTE: &[&str] = &[
    "memory", "mem", "vram", "fb", "enc", "encoder", "dec", "decoder", "jpeg", "jpg", "ofa", "cpu",
    "umc", "mm", "vcn", "disk", "ram", "copy", "pcie", "fan", "gtt", "bar", "acc", "bytes", "net",
    "network", "max", "cache",
];
const OTHER_MEASURES: &[&str] = &[
    "temp",
    "temperature",
    "clock",
    "clocks",
    "clk",
    "mhz",
    "voltage",
    "volts",
    "amps",
    "mib",
    "mb",
    "gb",
    "ecc",
    "errors",
    "pstate",
    "version",
    "speed",
    "count",
    "tokens",
    "latency",
    "id",
    "sclk",
    "mclk",
    "energy",
];
/// These say nothing about which device is meant.
const FILLER: &[&str] = &[
    "draw",
    "usage",
    "consumption",
    "consumed",
    "reading",
    "readings",
    "average",
    "avg",
    "mean",
    "instant",
    "instantaneous",
    "current",
    "graphics",
    "package",
    "socket",
    "value",
    "in",
    "percent",
    "pct",
    "ratio",
    "board",
    "number",
    "of",
    "num",
    "count",
    "compute",
    "fields",
    "last",
];
const CARD: &[&str] = &[
    "gpu", "card", "nvidia", "cuda", "dcgm", "amdgpu", "rocm", "gfx", "graphics", "xpu",
];
const CPU: &[&str] = &["cpu", "rapl", "pkg", "processor", "intelcpu", "amdcpu"];
const TOTAL: &[&str] = &[
    "total",
    "totals",
    "sum",
    "all",
    "overall",
    "cluster",
    "fleet",
    "aggregate",
    "combined",
];
const RACK: &[&str] = &["pdu", "rack", "ups", "facility", "mains"];
const NODE: &[&str] = &[
    "node", "system", "sys", "server", "wall", "bmc", "ipmi", "dcmi", "redfish", "idrac", "ilo",
    "chassis", "psu", "platform", "host",
];

/// A name cut into words, each in lower case and with its place in the name.
pub struct Words<'a> {
    name: &'a str,
    words: Vec<(String, std::ops::Range<usize>)>,
}

impl<'a> Words<'a> {
    pub fn of(name: &'a str) -> Self {
        let mut words: Vec<(String, std::ops::Range<usize>)> = Vec::new();
        let mut before = ' ';
        for (at, character) in name.char_indices() {
            let end = at + character.len_utf8();
            // `powerDraw` is two words, and `kWh` is one.
            let humped = before.is_lowercase() && character.is_uppercase();
            match words.last_mut() {
                _ if !character.is_alphanumeric() => {}
                Some((word, place))
                    if place.end == at
                        && before.is_numeric() == character.is_numeric()
                        && !(humped && word.len() > 2) =>
                {
                    word.extend(character.to_lowercase());
                    place.end = end;
                }
                _ => words.push((character.to_lowercase().collect(), at..end)),
            }
            before = character;
        }
        Self { name, words }
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|(word, _)| word.as_str())
    }

    pub fn has(&self, any: &[&str]) -> bool {
        self.iter().any(|word| any.contains(&word))
    }

    /// All of them, with one space between.
    pub fn joined(&self) -> String {
        self.iter().collect::<Vec<_>>().join(" ")
    }

    pub fn has_number(&self) -> bool {
        self.iter().any(|word| word.starts_with(char::is_numeric))
    }

    fn unit(&self) -> Option<Unit> {
        self.iter().filter_map(Unit::of_word).last()
    }

    pub fn scope(&self) -> Scope {
        let numbered_card = self.has(CARD) && self.has_number();
        match () {
            () if self.has(TOTAL) && !numbered_card => Scope::Total,
            () if self.has(&["module"]) => Scope::Module,
            () if self.has(CARD) => Scope::Card,
            () if self.has(NODE) => Scope::Node,
            () if self.has(RACK) => Scope::Rack,
            () => Scope::Unnamed,
        }
    }

    pub fn is_cpu(&self) -> bool {
        self.has(CPU) && !self.has(CARD)
    }

    /// Whether it names something that is measured, and is not power.
    pub fn is_other_measure(&self) -> bool {
        [
            NOT_DRAW,
            NOT_COMPUTE,
            UTILISATION,
            PROCESSES,
            OTHER_MEASURES,
        ]
        .iter()
        .any(|words| self.has(words))
            || self.name.contains(['%', '°'])
    }

    fn rest(&self) -> String {
        let is_spent = |word: &str| {
            [POWER, UTILISATION, PROCESSES, FILLER, &["energy"]]
                .iter()
                .any(|words| words.contains(&word))
                || Unit::of_word(word).is_some()
        };
        let mut kept = self
            .words
            .iter()
            .filter(|(word, _)| !is_spent(word))
            .map(|(_, place)| place);
        let Some(first) = kept.next() else {
            return String::new();
        };
        let mut rest = self.name[first.clone()].to_owned();
        let mut end = first.end;
        for place in kept {
            let between = &self.name[end..place.start];
            rest += if between.contains(char::is_alphanumeric) {
                " "
            } else {
                between
            };
            rest += &self.name[place.clone()];
            end = place.end;
        }
        rest
    }
}

impl Meaning {
    pub fn of(name: &str) -> Option<Self> {
        if let Some(known) = metrics::known(name) {
            return Some(known);
        }
        let words = Words::of(name);
        let unit = words.unit();
        let says_energy = unit.map_or(words.has(&["energy"]), |unit| {
            unit.quantity == Quantity::Energy
        });
        let (quantity, scale) = if says_energy || unit.is_some() || words.has(POWER) {
            let quantity = match (says_energy, words.is_cpu()) {
                _ if words.has(NOT_DRAW) || name.contains('%') => return None,
                (true, true) => return None,
                (true, false) => Quantity::Energy,
                (false, true) => Quantity::CpuPower,
                (false, false) => Quantity::Power,
            };
            (quantity, unit.map(|unit| unit.size))
        } else if words.has(PROCESSES)
            || words.has(&["process"]) && words.has(&["count", "num", "number"])
        {
            (Quantity::Processes, Some(1.0))
        } else if words.has(UTILISATION)
            && !words.has(NOT_COMPUTE)
            && (words.has(CARD) || words.has(&UTILISATION[..3]))
        {
            let in_percent = (name.contains('%') || words.has(&["percent", "pct"])).then_some(1.0);
            (
                Quantity::Utilisation,
                in_percent.or(words.has(&["ratio", "fraction"]).then_some(100.0)),
            )
        } else {
            return None;
        };
        let smoothing = if words.has(&["instant", "instantaneous"]) {
            2
        } else {
            words.has(&["average", "avg"]).into()
        };
        let scope = match words.scope() {
            // `total_energy_consumption` is a total over time.
            Scope::Total
                if quantity == Quantity::Energy && words.has(&["consumption", "joules"]) =>
            {
                Scope::Unnamed
            }
            Scope::Unnamed
                if words.joined().starts_with("power draw") || words.has(&["socket"]) =>
            {
                Scope::Card
            }
            scope => scope,
        };
        let rank = metrics::GUESSED + smoothing;
        Some(Self {
            name: name.to_owned(),
            quantity,
            scale,
            rank,
            scope,
            rest: words.rest(),
        })
    }

    /// For a column that is power though its name does not say so.
    pub(super) fn power(name: &str) -> Self {
        let words = Words::of(name);
        let quantity = if words.is_cpu() {
            Quantity::CpuPower
        } else {
            Quantity::Power
        };
        Self {
            name: name.into(),
            quantity,
            scale: None,
            rank: metrics::GUESSED,
            scope: words.scope(),
            rest: name.into(),
        }
    }

    /// With the unit that the user gave.
    pub(super) fn in_unit(self, unit: Option<Unit>) -> Self {
        match unit.filter(|unit| {
            self.quantity == unit.quantity || self.quantity.is_draw() && self.scale.is_none()
        }) {
            Some(Unit { quantity, size }) => Self {
                quantity,
                scale: Some(size),
                ..self
            },
            None => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draw_is_told_from_what_only_sounds_like_it() {
        use Quantity::*;
        for (name, quantity, scale, rest) in [
            ("power.draw [W]", Power, Some(1.0), ""),
            (
                "Current Socket Graphics Package Power (W)",
                Power,
                Some(1.0),
                "",
            ),
            ("node1-gpu0_powerDraw_kW", Power, Some(1e3), "node1-gpu0"),
            ("POWER_MW", Power, Some(1e-3), ""),
            ("Energy (kWh)", Energy, Some(3.6e6), ""),
            ("cpu_power", CpuPower, None, "cpu"),
            ("utilization.gpu [%]", Utilisation, Some(1.0), "gpu"),
            ("process_count", Processes, Some(1.0), "process"),
        ] {
            let meaning = Meaning::of(name).unwrap();
            assert_eq!(
                (meaning.quantity, meaning.scale, &*meaning.rest),
                (quantity, scale, rest),
                "{name}"
            );
        }
        for name in [
            "power.limit [W]",
            "Max Graphics Package Power (W)",
            "power_cap_watts",
            "power_management",
            "clocks_throttle_reasons.sw_power_cap",
            "utilization.memory [%]",
            "ram_power",
            "usage",
        ] {
            assert_eq!(Meaning::of(name), None, "{name}");
        }
    }

    #[test]
    fn what_contains_cards_is_no_card() {
        let scopes = [
            "gpu3 total board power",
            "Total GPU power",
            "bmc_watts",
            "PDU (W)",
            "module.power.draw.average",
        ];
        assert_eq!(
            scopes.map(|name| Meaning::of(name).unwrap().scope),
            [
                Scope::Card,
                Scope::Total,
                Scope::Node,
                Scope::Rack,
                Scope::Module
            ]
        );
    }
}
