use wattchdog_health::{Judge, Profile, RuleId};

use crate::{evidence, with, xml};

#[test]
fn a_built_in_type_counts_its_gpus() {
    let judge = Judge {
        profile: Profile::built_in("p5.48xlarge").unwrap(),
        ..Judge::default()
    };
    assert!(with(&judge, &[&xml(&[""; 8])]).starts_with("ok:"));
    assert!(with(&judge, &[&xml(&[""; 7])]).starts_with("lost:"));
    let gpus = |name| Profile::built_in(name).and_then(|profile| profile.gpus);
    let types = [
        "g5.12xlarge",
        "g5.16xlarge",
        "a2-megagpu-16g",
        "standard_nc80adis_h100_v5",
        "BM.GPU.H100.8",
    ];
    assert_eq!(types.map(gpus), [4, 1, 16, 2, 8].map(Some));
    assert_eq!(
        [
            "g6f.large",
            "Standard_NV6ads_A10_v5",
            "n1-standard-8",
            "p5",
            ""
        ]
        .map(gpus),
        [None; 5]
    );
}

#[test]
fn a_profile_falls_back_field_by_field() {
    let first = Profile {
        gpus: Some(4),
        ports: Some(2),
        ..Profile::default()
    };
    let both = first.or(Profile {
        gpus: Some(8),
        cpus: Some(96),
        ..Profile::default()
    });
    assert_eq!(
        (both.gpus, both.ports, both.cpus, both.nvlinks),
        (Some(4), Some(2), Some(96), None)
    );
}

#[test]
fn a_judgement_names_what_was_not_read() {
    let mut evidence = evidence(&[&xml(&["", ""])]);
    assert!(Judge::default().weigh(&evidence).unread().is_empty());
    evidence.note(RuleId::parse("remap.hidden"), Some(0), "");
    evidence.note(RuleId::parse("remap.hidden"), Some(1), "");
    evidence.note(RuleId::parse("kernel.unread"), None, "");
    assert_eq!(
        Judge::default().weigh(&evidence).unread(),
        ["the kernel log", "the row-remapping flags"]
    );
}
