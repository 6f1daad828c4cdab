//! What operators ask of the gate.

use strum::{EnumString, IntoStaticStr};

use wattchdog_health::checks::CheckSpec;

use super::routine::Routine;
use super::trips::Failures;
use super::{Cause, Event, Gate, Kind, NodeState, Repair, Transition, Uid, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Verb {
    Retest,
    /// A watcher's: within the floor, and with the cheap phases alone while it has work.
    Recheck,
    /// The service's: its load tests are due when it is next idle.
    Suspect,
    /// Run it in pairs with the other nodes that are given this order.
    Fabric,
    Admit,
    Hold,
    /// The test or the image was at fault.
    Reset,
    /// The failures were real.
    Uphold,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub id: i64,
    pub verb: Verb,
    /// Empty for the breaker.
    pub node: String,
    /// The node that had this name when the order was given, if the store knew one.
    pub uid: Option<Uid>,
    pub by: String,
    pub reason: String,
}

impl Gate {
    pub(super) fn obey(&mut self, order: Order) {
        // An order stays in the store until the step that obeys it is committed.
        if order.id <= self.obeyed {
            return;
        }
        (self.obeyed, self.out.changes.obeyed) = (order.id, Some(order.id));
        let named = |uid: &&Uid| {
            let record = &self.entries[*uid].record;
            record.target.name == order.node
                && !record.is_gone()
                && order
                    .uid
                    .as_ref()
                    .is_none_or(|ordered_uid| ordered_uid == *uid)
        };
        let uid = self.entries.keys().find(named).cloned();
        let result = match (order.verb, &uid) {
            (Verb::Reset | Verb::Uphold, _) => self.obey_reset(&order),
            (_, None) => Err(format!(
                "the cluster has no node {} that this gate manages, or it has been replaced",
                order.node
            )),
            (_, Some(uid)) => self.obey_on(uid, &order),
        };
        let (kind, message) = match result {
            Ok(message) => (Kind::Obeyed, message),
            Err(why) => (
                Kind::Declined,
                format!(
                    "declined {}'s order to {}: {why}",
                    order.by,
                    order.verb.into_str()
                ),
            ),
        };
        let event = match uid {
            Some(uid) => self.emit(&uid, kind, message),
            None => self.out.events.push_mut(Event::new(kind, message)),
        };
        (event.order, event.cause) = (Some(order.id), Some(order.verb.into_str().into()));
    }

    fn obey_reset(
        &mut self,
        Order {
            verb, by, reason, ..
        }: &Order,
    ) -> Result<String, String> {
        if !self.breaker.is_tripped() {
            return Err("the breaker has not tripped".into());
        }
        let (failures, done_to_failures, done_to_cards) = match verb {
            Verb::Uphold => (Failures::Upheld, "upheld", "Condemned again"),
            _ => (Failures::Cleared, "cleared", "Pardoned"),
        };
        let cards = self.reset(failures, by, reason).join(", ");
        let cards = if cards.is_empty() {
            cards
        } else {
            format!(". {done_to_cards}: {cards}")
        };
        Ok(format!(
            "{by} reset the breaker and {done_to_failures} the failures: {reason}{cards}"
        ))
    }

    fn obey_on(
        &mut self,
        uid: &Uid,
        Order {
            verb, by, reason, ..
        }: &Order,
    ) -> Result<String, String> {
        let entry = &self.entries[uid];
        let (state, is_busy) = (entry.record.state, matches!(entry.work, Work::Busy(_)));
        let was_in_service = entry.record.is_in_service();
        let is_well = was_in_service && entry.record.problem.is_none();
        let is_gated = entry.node.is_gated() || entry.record.flags.owes_taint;
        let done = |what: &str| {
            format!(
                "{by} {what}{}{reason}",
                if reason.is_empty() { "" } else { ": " }
            )
        };
        let (transition, said) = match verb {
            _ if matches!(state, NodeState::Terminating { .. })
                && (is_busy || entry.record.state.is_shutting_down()) =>
            {
                return Err("its termination has begun".into());
            }
            // A node that came back into service now, or after a hold, could be reset or rebooted under new work.
            Verb::Retest | Verb::Fabric | Verb::Admit | Verb::Hold
                if self.may_be_remedied_any_moment(uid) =>
            {
                return Err("its remedy has begun".into());
            }
            Verb::Recheck if self.policy.enforce => {
                if !entry.record.is_in_service() {
                    return Err("it is out of service already".into());
                }
                self.put_on_record(uid);
                self.edit(uid).flags.is_suspect = true;
                return Ok(done("asked for a recheck"));
            }
            Verb::Retest | Verb::Recheck => (Transition::StartOver, done("asked for a retest")),
            _ if !self.policy.enforce => {
                return Err("without `enforce`, the gate changes nothing".into());
            }
            Verb::Suspect => {
                return Ok(format!(
                    "{}; {}",
                    done("suspects it"),
                    self.suspect(uid, reason)
                ));
            }
            Verb::Fabric if !self.policy.checks.iter().any(CheckSpec::is_in_pairs) => {
                return Err("the gate's config has no [gate.fabric]".into());
            }
            Verb::Fabric if !was_in_service && state != NodeState::KeptBack => {
                return Err(format!(
                    "it is {}, and not in service",
                    state.name().into_str()
                ));
            }
            Verb::Fabric => (Transition::StartOver, done("asked for a run in pairs")),
            Verb::Hold => (Transition::HeldByHand, done("held it")),
            _ if !is_gated => return Err("it does not have the taint".into()),
            _ if matches!(
                state,
                NodeState::Terminating { .. } | NodeState::Terminated(_)
            ) =>
            {
                return Err("it was terminated".into());
            }
            _ if state == NodeState::Failed || entry.record.flags.has_failed_card => {
                let why = entry
                    .record
                    .problem
                    .as_ref()
                    .map_or(&entry.record.reason, |problem| &problem.reason);
                return Err(format!(
                    "a card has failed ({why}). The node must pass its tests to be admitted: use `wattchdog gate retest`"
                ));
            }
            _ => (Transition::AdmittedByHand, done("let it in")),
        };
        self.send_back(uid, transition);
        match verb {
            Verb::Admit => {
                self.waive_all(uid);
                self.entry(uid).routine = Routine::after_order(self.now.uptime);
            }
            Verb::Retest => self.waive_log(uid),
            Verb::Fabric => {
                let flags = &mut self.edit(uid).flags;
                flags.is_for_pairs = true;
                flags.may_skip_tests = is_well;
            }
            _ => {}
        }
        let record = self.edit(uid);
        (record.cause, record.reason) = (Some(Cause::Operator), said.clone());
        record.repair = Repair {
            is_shared: record.repair.is_shared,
            ..Repair::default()
        };
        record.flags.owes_taint &= *verb != Verb::Admit;
        Ok(said)
    }
}
