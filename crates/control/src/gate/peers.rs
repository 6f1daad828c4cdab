//! What the other nodes of a type have. It stands in for a profile that nobody has written.

use std::collections::{BTreeMap, HashMap};

use wattchdog_health::Profile;

use super::Uid;

/// A value is usual if at least this many other nodes have it, and three in four of those that have any.
const FEWEST_PEERS: usize = 2;

/// What a node's tools have shown. `None` is not known.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Equipment {
    pub gpus: Option<u32>,
    /// Of its narrowest card.
    pub pcie_width: Option<u32>,
}

/// An instance type and a model of GPU.
type NodeType = (String, String);

/// How many nodes have each value.
#[derive(Default)]
struct Tally(BTreeMap<u32, usize>);

#[derive(Default)]
struct Tallies {
    gpus: Tally,
    pcie_width: Tally,
}

#[derive(Default)]
pub(super) struct Peers {
    nodes: HashMap<Uid, (NodeType, Equipment)>,
    types: HashMap<NodeType, Tallies>,
}

/// k3s and RKE2 give every machine their own name as its type, and Google's N1 takes any number of cards.
fn names_one_build(instance_type: &str) -> bool {
    !["", "k3s", "rke2"].contains(&instance_type)
        && !["n1-", "custom-"]
            .iter()
            .any(|start| instance_type.starts_with(start))
}

impl Tally {
    fn add(&mut self, value: Option<u32>) {
        if let Some(value) = value {
            *self.0.entry(value).or_default() += 1;
        }
    }

    fn remove(&mut self, value: Option<u32>) {
        if let Some(nodes) = value.and_then(|value| self.0.get_mut(&value)) {
            *nodes -= 1;
        }
    }

    /// Among the others, for a node that has `own`.
    fn usual(&self, excluded: Option<u32>) -> Option<u32> {
        let others = || {
            self.0
                .iter()
                .map(|(value, nodes)| (*value, nodes - usize::from(Some(*value) == excluded)))
        };
        let all: usize = others().map(|(_, nodes)| nodes).sum();
        let (value, nodes) = others().max_by_key(|(_, nodes)| *nodes)?;
        (nodes >= FEWEST_PEERS && 4 * nodes >= 3 * all).then_some(value)
    }
}

impl Peers {
    /// What `seen` does not know stays as it was.
    pub fn note(&mut self, uid: &Uid, instance_type: &str, model: &str, seen: Equipment) {
        if !names_one_build(instance_type) || seen.gpus.is_none() {
            return;
        }
        let known = self
            .nodes
            .get(uid)
            .map(|(_, known)| *known)
            .unwrap_or_default();
        self.forget(uid);
        let equipment = Equipment {
            gpus: seen.gpus,
            pcie_width: seen.pcie_width.or(known.pcie_width),
        };
        let node_type = (instance_type.to_owned(), model.to_owned());
        let tallies = self.types.entry(node_type.clone()).or_default();
        tallies.gpus.add(equipment.gpus);
        tallies.pcie_width.add(equipment.pcie_width);
        self.nodes.insert(uid.clone(), (node_type, equipment));
    }

    pub fn forget(&mut self, uid: &Uid) {
        if let Some((node_type, equipment)) = self.nodes.remove(uid)
            && let Some(tallies) = self.types.get_mut(&node_type)
        {
            tallies.gpus.remove(equipment.gpus);
            tallies.pcie_width.remove(equipment.pcie_width);
        }
    }

    pub fn profile(&self, uid: &Uid) -> Profile {
        let Some((node_type, equipment)) = self.nodes.get(uid) else {
            return Profile::default();
        };
        let tallies = &self.types[node_type];
        Profile {
            gpus: tallies.gpus.usual(equipment.gpus),
            pcie_width: tallies.pcie_width.usual(equipment.pcie_width),
            ..Profile::default()
        }
    }

    /// Whether any node of its type has more than `gpus`.
    pub fn has_more_gpus(&self, uid: &Uid, gpus: usize) -> bool {
        let Some((node_type, _)) = self.nodes.get(uid) else {
            return false;
        };
        self.types[node_type]
            .gpus
            .0
            .iter()
            .any(|(value, nodes)| *nodes > 0 && *value as usize > gpus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a node with 7 GPUs should have, beside these others.
    fn expected(instance_type: &str, others: &[(&str, u32)]) -> Option<u32> {
        let mut peers = Peers::default();
        for (place, (model, gpus)) in [("H100", 7)].iter().chain(others).enumerate() {
            let equipment = Equipment {
                gpus: Some(*gpus),
                pcie_width: None,
            };
            // Every node is seen again each hour.
            for _ in 0..2 {
                peers.note(
                    &place.to_string().as_str().into(),
                    instance_type,
                    model,
                    equipment,
                );
            }
        }
        peers.profile(&"0".into()).gpus
    }

    #[test]
    fn it_takes_two_others_and_three_in_four() {
        let [eight, four] = [("H100", 8), ("H100", 4)];
        assert_eq!(expected("big", &[eight]), None);
        assert_eq!(expected("big", &[eight, eight]), Some(8));
        assert_eq!(expected("big", &[eight, eight, four]), None);
        assert_eq!(expected("big", &[eight, eight, eight, four]), Some(8));
    }

    #[test]
    fn other_models_and_types_that_say_nothing_of_the_cards_are_no_peers() {
        assert_eq!(expected("big", &[("A100", 8); 3]), None);
        for instance_type in ["", "k3s", "n1-standard-8"] {
            assert_eq!(expected(instance_type, &[("H100", 8); 3]), None);
        }
    }

    #[test]
    fn only_a_node_that_is_still_there_shows_that_its_type_has_more() {
        let mut peers = Peers::default();
        for (name, gpus, width) in [("a", 7, 8), ("b", 8, 16), ("c", 8, 16)] {
            let equipment = Equipment {
                gpus: Some(gpus),
                pcie_width: Some(width),
            };
            peers.note(&name.into(), "big", "H100", equipment);
        }
        let a = &"a".into();
        assert_eq!(peers.profile(a).pcie_width, Some(16));
        assert!(peers.has_more_gpus(a, 7));
        assert!(!peers.has_more_gpus(a, 8));
        peers.forget(&"b".into());
        peers.forget(&"c".into());
        assert!(!peers.has_more_gpus(a, 7));
    }
}
