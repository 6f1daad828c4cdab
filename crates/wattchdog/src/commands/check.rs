//! `check`.

use std::path::PathBuf;

use clap::Args;
use serde::Deserialize;
use serde::de::value::{Error as NameError, StrDeserializer};
use wattchdog_adapters::machine::collector::NOT_FOUND;
use wattchdog_adapters::machine::{Machine, nvml};
use wattchdog_adapters::{files, host, secrets};
use wattchdog_energy::money::Price;
use wattchdog_health::ledger::Place;
use wattchdog_health::{Phase, Profile};
use wattchdog_report::Exit;
use wattchdog_report::check::{self, Check};

use crate::config::Config;
use crate::console;
use crate::state::State;
use wattchdog_app::check::live::Live;
use wattchdog_app::check::memory::Memory;
use wattchdog_app::check::settings::CheckSettings;
use wattchdog_app::check::slurm::{Mode, Visit};
use wattchdog_app::check::{Inquiry, slurm};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::telemetry;
use wattchdog_app::values::Time;

const FILE_LIMIT: u64 = 64 << 20;
/// DCGM's lowest level that puts the cards under load.
const REPAIR_LEVEL: u8 = 2;

#[derive(Args)]
pub struct Arguments {
    /// Judge saved output of one machine's tools, in place of this machine; - is standard input
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
    /// Write the result to the ledger, as a check of this machine does wherever there is one
    #[arg(long)]
    record: bool,
    /// Write nothing to the ledger
    #[arg(long, conflicts_with = "record")]
    no_record: bool,
    /// The level of `dcgmi diag`, or 0 for none; it makes that phase required [default: 1, if DCGM is there]
    #[arg(long, value_name = "LEVEL", conflicts_with = "from", value_parser = clap::value_parser!(u8).range(0..=4))]
    diagnostics: Option<u8>,
    /// Phases without which the verdict is inconclusive [default: identity,host,hardware; none with --from]
    #[arg(long, value_name = "PHASES", value_delimiter = ',', value_parser = phase)]
    require: Vec<Phase>,
    /// One time limit for every phase [default: 1m; longer for diagnostics and the network]
    #[arg(long, value_name = "TIME", conflicts_with = "from")]
    timeout: Option<Time>,
    /// A profile in the config, or a cloud's instance type, to hold the machine to [default: its firmware's product name]
    #[arg(long, alias = "instance-type", value_name = "NAME")]
    profile: Option<String>,
    /// How many GPUs it should have [default: the profile's]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Where the host's /proc, /sys and /dev are, from inside a container
    #[arg(long, value_name = "DIR", default_value = "/", conflicts_with = "from")]
    root: PathBuf,
    /// List the rules, and check nothing
    #[arg(long)]
    rules: bool,
    #[command(flatten)]
    sighting: Sighting,
    #[command(flatten)]
    pub slurm: slurm::Options,
}

#[derive(Args)]
#[command(next_help_heading = "For the ledger")]
struct Sighting {
    /// The machine's name [default: this host's]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The provider's id for it [default: on AWS, its firmware's]
    #[arg(long, alias = "instance", value_name = "ID")]
    instance_id: Option<String>,
    /// Who it is rented from
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// Where it is
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// Which boot saved output is from; without it, a failure there is not counted towards a condemnation
    #[arg(long, value_name = "ID")]
    boot_id: Option<String>,
    /// What it costs, for claims [default: the profile's]
    #[arg(long, value_name = "PRICE", allow_hyphen_values = true)]
    price_per_hour: Option<Price>,
}

fn phase(name: &str) -> std::result::Result<Phase, NameError> {
    Phase::deserialize(StrDeserializer::new(name))
}

/// The child process that reads NVML.
pub fn nvml() -> ! {
    let found = nvml::query().inspect(|text| console::print(text));
    std::process::exit(if found.is_some() { 0 } else { NOT_FOUND.into() })
}

pub async fn check(
    mut args: Arguments,
    state: State,
    config: Option<Config>,
    json: bool,
) -> Result<Exit> {
    let raw = config.map(|config| config.raw).unwrap_or_default();
    let keep_routine = raw.keep_routine();
    let mut settings = raw.check;
    let on_slurm = args
        .slurm
        .node(args.sighting.node.clone(), args.from.is_empty());
    let on_slurm = on_slurm.map_err(|why| Error::new(format!("--slurm: {why}")))?;
    let mode = args.slurm.mode(args.diagnostics.is_some());
    if let Some(node) = &on_slurm {
        args.sighting.node = Some(node.name.clone());
        if mode == Mode::Cheap {
            slurm::keep_it_cheap(&mut settings);
        }
    }
    settings.timeouts.extend(
        args.timeout
            .iter()
            .flat_map(|time| Phase::ALL.map(|phase| (phase, *time))),
    );
    let machine = args.from.is_empty().then(|| Machine(args.root.clone()));
    let _turn = match (&on_slurm, &machine) {
        (Some(node), Some(machine)) if settings.slurm_repair => {
            slurm::take_turn(node, machine, mode)
                .await
                .map_err(|why| Error::new(why).exit(Exit::CouldNotTell))?
        }
        _ if mode == Mode::Repair => {
            return Err(Error::new(
                "--repair needs `slurm_repair = true` in [check]",
            ));
        }
        _ => None,
    };
    let mut inquiry = Inquiry::default();
    let profile = profile(&args, &settings, machine.as_ref(), &mut inquiry)?;
    let mut judge = settings.judge(profile);
    if args.rules {
        return Ok(console::show(&check::rules(&judge), json));
    }
    telemetry::check_inputs(args.from.iter())?;
    let read = |path: &PathBuf| {
        Ok((
            telemetry::name_of(path),
            files::read_output(path, FILE_LIMIT).map_err(Error::new)?,
        ))
    };
    let saved = args.from.iter().map(read).collect::<Result<Vec<_>>>()?;
    inquiry.take_files(&Vec::from_iter(
        saved.iter().map(|(name, text)| (&**name, &**text)),
    ));

    let state = Some(state).filter(|state| args.record || state.is_there());
    let writes = state.is_some() && (args.record || machine.is_some() && !args.no_record);
    let store = match &state {
        Some(state) => state
            .open()
            .await
            .inspect_err(|error| inquiry.unreadable(error.message()))
            .ok(),
        None => None,
    };
    if on_slurm.is_some() && state.is_none() {
        // Another node's `check` may have condemned a card, and a pass here would resume its node.
        inquiry.unreadable("no store is named; give the cluster's with --state or in the config");
    }
    inquiry.conduct.store = state.map(|state| state.name());
    let place = args.sighting.place(
        machine.as_ref(),
        &judge.profile,
        inquiry.run.evidence.boot.clone(),
        instance_type(args.profile.as_deref(), machine.as_ref()),
    );
    let memory = store.as_ref().map(|store| Memory {
        store,
        policy: settings.policy(),
        place,
    });

    let visit = match &on_slurm {
        Some(node) => Some(
            Visit::begin(
                node,
                machine.as_ref(),
                memory.as_ref(),
                &settings,
                mode,
                &mut inquiry,
                &mut judge,
            )
            .await,
        ),
        None => None,
    };
    let has_own_load_test = settings
        .commands
        .iter()
        .any(|custom| custom.phase == Phase::Diagnostics);
    let (mut required, level) = (
        args.require,
        args.diagnostics
            .or(settings.diagnostics_level.map(|level| level.0))
            .or((mode == Mode::Repair && !has_own_load_test).then_some(REPAIR_LEVEL)),
    );
    if let Some(machine) = &machine {
        if required.is_empty() {
            required = settings.require.clone().unwrap_or(vec![
                Phase::Identity,
                Phase::Host,
                Phase::Hardware,
            ]);
            required.extend(settings.nccl_command.as_ref().map(|_| Phase::Network));
            required.extend(settings.commands.iter().map(|custom| custom.phase));
        }
        required.extend(
            (level > Some(0) || settings.diagnostics_command.is_some())
                .then_some(Phase::Diagnostics),
        );
        required.sort();
        required.dedup();
        let is_cheap_on_slurm = on_slurm.is_some() && mode == Mode::Cheap;

        let judge = if is_cheap_on_slurm {
            slurm::past_early_doubts(&judge)
        } else {
            judge.clone()
        };
        inquiry
            .examine(
                Live::new(machine, &settings, level),
                &judge,
                memory.as_ref(),
            )
            .await;
    }
    inquiry.conclude(&required, &judge, memory.as_ref()).await;
    if let Some(visit) = visit {
        visit.end(&mut inquiry, &judge).await;
    }
    // It runs every few minutes on every node, and the ledger never forgets.
    let is_routine = !args.record
        && inquiry
            .conduct
            .slurm
            .as_ref()
            .is_some_and(|slurm| !slurm.is_new);
    let failure = match memory.filter(|_| writes) {
        Some(memory) => memory
            .record(&mut inquiry, &judge, is_routine)
            .await
            .err()
            .map(|error| secrets::scrub(&error.to_string())),
        None => writes.then(|| "the store cannot be opened".into()),
    };
    if let Some(why) = failure {
        inquiry.conduct.recorded = Some(false);
        inquiry
            .conduct
            .warnings
            .push(format!("This check was not recorded: {why}."));
    }
    if let Some(store) = store {
        if inquiry.conduct.recorded == Some(true) {
            // The verdict does not depend on it, and the next check tries again.
            let _ = store.age_after_check(host::now().wall, keep_routine).await;
        }
        store.close().await;
    }
    Ok(console::show(
        &Check::new(
            &inquiry.run.evidence,
            judge.weigh(&inquiry.run.evidence),
            inquiry.conduct,
        ),
        json,
    ))
}

fn instance_type(profile: Option<&str>, machine: Option<&Machine>) -> Option<String> {
    profile
        .map(String::from)
        .or_else(|| machine?.dmi("product_name"))
}

/// `--gpus`, over the user's profile, over the built-in one of the machine's instance type.
fn profile(
    args: &Arguments,
    settings: &CheckSettings,
    machine: Option<&Machine>,
    inquiry: &mut Inquiry,
) -> Result<Profile> {
    let instance_type = instance_type(args.profile.as_deref(), machine);
    let built_in = instance_type.as_deref().and_then(Profile::built_in);
    let configured = |name: &str| settings.profiles.get_key_value(name);
    let of_type = instance_type.as_deref().and_then(configured);
    if let (Some(name), None, None) = (&args.profile, &built_in, of_type) {
        return Err(Error::new(format!(
            "there is no profile {name:?}, in the config or built in"
        ))
        .help(format!("add [check.profiles.{name:?}] to the config")));
    }
    let configured = of_type.or(configured("default").filter(|_| args.profile.is_none()));
    let name = match configured {
        Some((name, _)) => Some(name.clone()),
        None => instance_type.filter(|_| built_in.is_some()),
    };
    inquiry.conduct.profile = name.or(args.gpus.map(|gpus| format!("{gpus} GPUs")));
    let profile = Profile {
        gpus: args.gpus,
        ..Profile::default()
    };
    let configured = configured.map(|(_, profile)| profile.clone());
    Ok(profile
        .or(configured.unwrap_or_default())
        .or(built_in.unwrap_or_default()))
}

impl Sighting {
    /// Saved output is of some other machine, so nothing of this one is filled in for it.
    fn place(
        self,
        machine: Option<&Machine>,
        profile: &Profile,
        logged_boot: Option<String>,
        instance_type: Option<String>,
    ) -> Place {
        let on_aws =
            machine.filter(|machine| machine.dmi("sys_vendor").as_deref() == Some("Amazon EC2"));
        let up = machine.and_then(Machine::uptime);
        Place {
            node: self
                .node
                .or(machine.map(|_| host::name()))
                .unwrap_or_default(),
            instance: self
                .instance_id
                .or_else(|| on_aws?.dmi("board_asset_tag"))
                .unwrap_or_default(),
            provider: self
                .provider
                .or(on_aws.map(|_| "aws".into()))
                .unwrap_or_default(),
            zone: self.zone.unwrap_or_default(),
            instance_type: instance_type.unwrap_or_default(),
            // The journal writes it without dashes.
            boot: self
                .boot_id
                .or_else(|| machine?.boot_id())
                .or(logged_boot)
                .unwrap_or_default()
                .replace(['-', ' '], "")
                .to_lowercase(),
            booted: up.and_then(|up| host::now().wall.checked_sub(up).ok()),
            price_per_hour: self
                .price_per_hour
                .map(|price| price.amount)
                .or(profile.price_per_hour),
        }
    }
}
