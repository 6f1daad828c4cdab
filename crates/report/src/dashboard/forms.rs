//! Each order's form, and which orders suit a server, a node or a GPU.

use maud::{Markup, html};
use wattchdog_control::gate::{State, Trip};
use wattchdog_runtime::heartbeat::Absence;
use wattchdog_text::display::inert;

use super::frame::{Access, Page, Viewer, encoded};
use crate::gate::Node;
use crate::status::Subject;

/// Its name is the end of its route.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum OrderKind {
    Disarm,
    Arm,
    Restore,
    Forget,
    Pardon,
    Condemn,
    #[strum(serialize = "gate/reset")]
    Reset,
    #[strum(serialize = "gate/retest")]
    Retest,
    #[strum(serialize = "gate/admit")]
    Admit,
    #[strum(serialize = "gate/hold")]
    Hold,
    #[strum(serialize = "gate/fabric")]
    Fabric,
}

/// The fields that say what an order is for, with their labels.
const TARGETS: [(&str, &str); 4] = [
    ("name", "Name"),
    ("node", "Node"),
    ("id", "UUID or serial"),
    ("gate", "Gate"),
];

/// Among a form's values, it says that the name is a gate's. It is not sent.
pub(super) const OF_GATE: &str = "of gate";

#[derive(Clone)]
pub struct OrderForm {
    pub kind: OrderKind,
    /// What is filled in already, by the field's name.
    pub values: Vec<(String, String)>,
}

impl OrderForm {
    pub(super) fn new(kind: OrderKind, values: &[(&str, &str)]) -> Self {
        let values = values
            .iter()
            .map(|(name, value)| ((*name).into(), (*value).into()));
        Self {
            kind,
            values: values.collect(),
        }
    }

    fn value(&self, name: &str) -> Option<&str> {
        let found = self.values.iter().find(|(field, _)| field == name);
        found.map(|(_, value)| value.as_str())
    }

    fn target(&self) -> Option<&str> {
        TARGETS.iter().find_map(|(name, _)| self.value(name))
    }

    fn label(&self) -> &'static str {
        match self.kind {
            OrderKind::Disarm if self.target().is_none() => "Disarm everything",
            OrderKind::Disarm if self.value(OF_GATE).is_some() => "Disarm the gate",
            OrderKind::Disarm => "Disarm",
            OrderKind::Arm if self.value("all").is_some() => "Lift every stand-down",
            OrderKind::Arm if self.target().is_none() => "Arm the whole fleet",
            OrderKind::Arm => "Arm",
            OrderKind::Restore => "Restore now",
            OrderKind::Forget => "Forget",
            OrderKind::Pardon => "Pardon",
            OrderKind::Condemn => "Condemn",
            OrderKind::Reset => "Reset the breaker",
            OrderKind::Retest => "Retest",
            OrderKind::Admit => "Admit",
            OrderKind::Hold => "Hold",
            OrderKind::Fabric => "Test nodes in pairs",
        }
    }

    fn meaning(&self) -> String {
        let whom = self.target().unwrap_or("the whole fleet");
        match self.kind {
OrderKind::Disarm if self.value(OF_GATE).is_some() => "Stops drains, repairs and terminations of all of this gate's nodes for a while. Good nodes are still admitted.".into(),
            OrderKind::Disarm => format!("Stops probes, restores, repairs and terminations of {whom} for a while."),
            OrderKind::Arm if self.value("all").is_some() => "Ends every stand-down, also those that others made for one server or node.".into(),
            OrderKind::Arm => format!("Ends the stand-down of {whom}, and allows restores again."),
            OrderKind::Restore => format!("Really restarts {whom}, with its configured command. This uses one restore of its budget."),
            OrderKind::Forget => format!("Takes {whom} off the list. Its history stays."),
            OrderKind::Pardon => format!("Pardons every GPU that {whom} names. Their nodes will be tested and admitted again."),
            OrderKind::Condemn => "The gate will refuse this GPU, and may terminate a node that has it. A serial names every GPU on its board.".into(),
            OrderKind::Reset => "Nothing is condemned or terminated until the breaker is reset.".into(),
            OrderKind::Retest => format!("Taints {whom} and tests it as if it were new. Running pods are left alone."),
            OrderKind::Admit => format!("Lets {whom} into service although it has not passed its tests."),
            OrderKind::Hold => format!("Taints {whom}, and neither tests nor terminates it until another order."),
            OrderKind::Fabric => "Taints these nodes, and runs nccl-tests on pairs of them. Busy nodes are left out.".into(),
        }
    }

    fn input(&self, name: &str, label: &str, usual: &str, is_required: bool) -> Markup {
        html! { label { (label) input name=(name) value=(self.value(name).unwrap_or(usual)) required[is_required] maxlength="1000" autocomplete="off"; } }
    }

    /// Only a GPU to condemn is typed in. Any other target is that of the button.
    fn form(&self, viewer: &Viewer, back: &str, failure: Option<&str>) -> Markup {
        html! {
            form.order method="post" action={ "/orders/" (self.kind.into_str()) } {
                p { (inert(&self.meaning())) }
                @if let Some(why) = failure { p.failure role="alert" { (inert(why)) } }
                input type="hidden" name="once" value=(viewer.nonce);
                input type="hidden" name="back" value=(back);
                @for name in ["all", "uid", "tripped"] { @if let Some(value) = self.value(name) { input type="hidden" name=(name) value=(value); } }
                @for (name, label) in TARGETS {
                    @match self.value(name) {
                        Some(value) if self.kind != OrderKind::Condemn || failure.is_none() && !value.is_empty() => input type="hidden" name=(name) value=(value);,
                        Some(_) => (self.input(name, label, "", true)),
                        None => {},
                    }
                }
                @match self.kind {
                    OrderKind::Disarm => (self.input("for", "For how long", "1h", true)),
                    OrderKind::Condemn => (self.input("parole", "Test it again after (optional, like 90d)", "", false)),
                    OrderKind::Fabric => (self.input("nodes", "Nodes, with spaces between", "", true)),
                    OrderKind::Reset => label { "The failures were" select name="uphold" {
                        option value="false" { "the test's fault: pardon the GPUs" }
                        option value="true" selected[self.value("uphold") == Some("true")] { "real: condemn and terminate" }
                    } },
                    _ => {},
                }
                (self.input("reason", "Reason", "", true))
                button { (self.label()) }
            }
        }
    }

    /// The form as it was sent, with the reason why it failed.
    pub fn failed(&self, viewer: &Viewer, back: &str, why: &str) -> Page {
        let main = html! {
            h2 { (self.label()) ": not done" }
            (self.form(viewer, back, Some(why)))
            @if viewer.access == Access::SignedOut {
                p { a href="/sign-in" target="_blank" { "Sign in in a new tab" } ", and then send this form again." }
            }
            p { a href=(back) { "Go back" } }
        };
        Page::still("Not done", main)
    }
}

/// A button for each order, which unfolds its form.
pub(super) fn buttons(viewer: &Viewer, forms: &[OrderForm]) -> Markup {
    html! {
        @if !forms.is_empty() && viewer.access != Access::ReadOnly {
            div.orders {
                @for form in forms {
                    @if viewer.access == Access::SignedOut {
                        a.button href=(viewer.sign_in_link()) title="Sign in first" { (form.label()) }
                    } @else {
                        // The id keeps an open form with its own target while the page refreshes.
                        @let id = encoded(&format!("{} {:?}", form.label(), form.values));
                        details id=(id) name="order" data-order=(form.kind.into_str()) {
                            summary.button { (form.label()) }
                            (form.form(viewer, &viewer.path, None))
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn for_server(server: &Subject) -> Vec<OrderForm> {
    let form = |kind| OrderForm::new(kind, &[("name", &server.name)]);
    if matches!(server.absence, Some(Absence::Died | Absence::Stopped)) {
        return vec![form(OrderKind::Forget)];
    }
    let mut forms = Vec::new();
    if server.restores && server.stand_down.is_none() {
        forms.push(form(OrderKind::Restore));
    }
    forms.push(form(OrderKind::Disarm));
    if server.needs_arming {
        forms.push(form(OrderKind::Arm));
    }
    forms
}

pub(super) fn for_node(node: &Node) -> Vec<OrderForm> {
    use OrderKind::{Admit, Hold, Retest};
    let kinds: &[OrderKind] = match node.kind {
        _ if node.gone => &[],
        State::Terminating | State::Terminated => &[],
        State::WouldAdmit | State::WouldKeepBack | State::WouldTerminate => &[Retest],
        State::Held => &[Retest, Admit],
        State::KeptBack | State::Waiting | State::Testing => &[Retest, Admit, Hold],
        _ => &[Retest, Hold],
    };
    let form = |kind: &OrderKind| {
        OrderForm::new(
            *kind,
            &[
                ("node", &node.name),
                ("gate", &node.gate),
                ("uid", &node.uid),
            ],
        )
    };
    kinds.iter().map(form).collect()
}

/// It is for this one trip, so an old form cannot settle a later one.
pub(super) fn for_trip(gate: &str, trip: &Trip) -> OrderForm {
    OrderForm::new(
        OrderKind::Reset,
        &[("gate", gate), ("tripped", &trip.at.to_string())],
    )
}
