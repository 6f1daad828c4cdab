//! What `check` and `burn` share: which machine this is, and its dealings with the ledger.

use std::time::Duration;

use clap::Args;
use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::{host, secrets};
use wattchdog_app::check::Inquiry;
use wattchdog_app::check::memory::Memory;
use wattchdog_app::check::settings::CheckSettings;
use wattchdog_app::error::{Error, Result};
use wattchdog_energy::money::Price;
use wattchdog_health::ledger::Place;
use wattchdog_health::{Judge, Profile};
use wattchdog_report::check::Check;
use wattchdog_store::SqlStore;

use crate::state::State;

#[derive(Args)]
pub struct Subject {
    /// Write the result to the ledger; a check of this machine does so by default if a ledger exists
    #[arg(long)]
    pub record: bool,
    /// Write nothing to the ledger
    #[arg(long, conflicts_with = "record")]
    no_record: bool,
    /// What hardware to expect: a profile in the config, or a cloud instance type [default: the firmware's product name]
    #[arg(long, alias = "instance-type", value_name = "NAME")]
    profile: Option<String>,
    /// How many GPUs it should have [default: the profile's]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    #[command(flatten)]
    pub sighting: Sighting,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "For the ledger")]
pub struct Sighting {
    /// The machine's name [default: this host's]
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// The provider's id for it [default: on AWS, its firmware's]
    #[arg(long, alias = "instance", value_name = "ID")]
    instance_id: Option<String>,
    /// Who it is rented from
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The zone that it is in
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// The boot id that the saved output is from; without it, its failures do not count towards condemning a GPU
    #[arg(long, value_name = "ID")]
    boot_id: Option<String>,
    /// What it costs, for claims [default: the profile's]
    #[arg(long, value_name = "PRICE", allow_hyphen_values = true)]
    price_per_hour: Option<Price>,
}

#[derive(Default)]
pub struct Ledger {
    pub store: Option<SqlStore>,
    /// A store is there, or is to be made.
    pub is_named: bool,
    writes: bool,
}

impl Ledger {
    /// `machine` is `None` for saved output.
    pub async fn open(
        state: State,
        subject: &Subject,
        machine: Option<&Machine>,
        inquiry: &mut Inquiry,
    ) -> Self {
        if !subject.record && !state.is_there() {
            return Self::default();
        }
        inquiry.conduct.store = Some(state.name());
        Self {
            store: state
                .open()
                .await
                .inspect_err(|error| inquiry.unreadable(error.message()))
                .ok(),
            is_named: true,
            writes: subject.record || machine.is_some() && !subject.no_record,
        }
    }

    pub async fn record(
        &self,
        memory: Option<Memory<'_>>,
        inquiry: &mut Inquiry,
        judge: &Judge,
        is_routine: bool,
    ) {
        let failure = match memory {
            _ if !self.writes => None,
            Some(memory) => memory
                .record(inquiry, judge, is_routine)
                .await
                .err()
                .map(|error| secrets::scrub(&error.to_string())),
            None => Some("the store cannot be opened".into()),
        };
        if let Some(why) = failure {
            inquiry.conduct.recorded = Some(false);
            inquiry
                .conduct
                .warnings
                .push(format!("This check was not recorded: {why}."));
        }
    }

    /// Gives the answer.
    pub async fn close(self, inquiry: Inquiry, judge: &Judge, keep_routine: Duration) -> Check {
        if let Some(store) = self.store {
            if inquiry.conduct.recorded == Some(true) {
                // The verdict does not depend on it, and the next check tries again.
                let _ = store.age_after_check(host::now().wall, keep_routine).await;
            }
            store.close().await;
        }
        Check::new(
            &inquiry.run.evidence,
            judge.weigh(&inquiry.run.evidence),
            inquiry.conduct,
        )
    }
}

impl Subject {
    fn instance_type(&self, machine: Option<&Machine>) -> Option<String> {
        self.profile
            .clone()
            .or_else(|| machine?.dmi("product_name"))
    }

    /// `--gpus`, over the user's profile, over the built-in one of the machine's instance type.
    pub fn profile(
        &self,
        settings: &CheckSettings,
        machine: Option<&Machine>,
        inquiry: &mut Inquiry,
    ) -> Result<Profile> {
        let instance_type = self.instance_type(machine);
        let built_in = instance_type.as_deref().and_then(Profile::built_in);
        let configured = |name: &str| settings.profiles.get_key_value(name);
        let of_type = instance_type.as_deref().and_then(configured);
        if let (Some(name), None, None) = (&self.profile, &built_in, of_type) {
            return Err(Error::new(format!(
                "there is no profile {name:?}, in the config or built in"
            ))
            .help(format!("add [check.profiles.{name:?}] to the config")));
        }
        let configured = of_type.or(configured("default").filter(|_| self.profile.is_none()));
        let name = match configured {
            Some((name, _)) => Some(name.clone()),
            None => instance_type.filter(|_| built_in.is_some()),
        };
        inquiry.conduct.profile = name.or(self.gpus.map(|gpus| format!("{gpus} GPUs")));
        let profile = Profile {
            gpus: self.gpus,
            ..Profile::default()
        };
        let configured = configured.map(|(_, profile)| profile.clone());
        Ok(profile
            .or(configured.unwrap_or_default())
            .or(built_in.unwrap_or_default()))
    }

    /// Saved output is of some other machine, so nothing of this one is filled in for it.
    pub fn place(
        &self,
        machine: Option<&Machine>,
        profile: &Profile,
        logged_boot: Option<String>,
    ) -> Place {
        let sighting = self.sighting.clone();
        let on_aws =
            machine.filter(|machine| machine.dmi("sys_vendor").as_deref() == Some("Amazon EC2"));
        let up = machine.and_then(Machine::uptime);
        Place {
            node: sighting
                .node
                .or(machine.map(|_| host::name()))
                .unwrap_or_default(),
            instance: sighting
                .instance_id
                .or_else(|| on_aws?.dmi("board_asset_tag"))
                .unwrap_or_default(),
            provider: sighting
                .provider
                .or(on_aws.map(|_| "aws".into()))
                .unwrap_or_default(),
            zone: sighting.zone.unwrap_or_default(),
            instance_type: self.instance_type(machine).unwrap_or_default(),
            // The journal writes it without dashes.
            boot: sighting
                .boot_id
                .or_else(|| machine?.boot_id())
                .or(logged_boot)
                .unwrap_or_default()
                .replace(['-', ' '], "")
                .to_lowercase(),
            booted: up.and_then(|up| host::now().wall.checked_sub(up).ok()),
            price_per_hour: sighting
                .price_per_hour
                .map(|price| price.amount)
                .or(profile.price_per_hour),
        }
    }
}
