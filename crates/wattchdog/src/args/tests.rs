use clap::CommandFactory;

use super::*;

fn list(command: &clap::Command, path: &str, lines: &mut Vec<String>) {
    lines.push(path.into());
    for argument in command.get_arguments() {
        let names = argument
            .get_long()
            .into_iter()
            .chain(argument.get_all_aliases().unwrap_or_default());
        let mut words = Vec::from_iter(names.map(|name| format!("--{name}")));
        words.extend(argument.get_short().map(|letter| format!("-{letter}")));
        words.extend(
            argument
                .is_positional()
                .then(|| argument.get_id().as_str().to_uppercase()),
        );
        words.extend(argument.is_required_set().then(|| "(required)".into()));
        words.extend(
            argument
                .get_default_values()
                .iter()
                .map(|value| format!("(default {})", value.display())),
        );
        if argument.get_action().takes_values() {
            let choices = argument.get_possible_values();
            words.push(format!(
                "<{}>",
                Vec::from_iter(choices.iter().map(|choice| choice.get_name())).join("|")
            ));
        }
        lines.push(format!("{path} {}", words.join(" ")));
    }
    command.get_subcommands().for_each(|subcommand| {
        list(
            subcommand,
            &format!("{path} {}", subcommand.get_name()),
            lines,
        )
    });
}

/// A line may be added. To change or remove one breaks someone's script.
#[test]
fn flags() {
    let mut lines = Vec::new();
    list(&Cli::command(), "wattchdog", &mut lines);
    insta::with_settings!({snapshot_path => "../../tests/interface", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(lines.join("\n"));
    });
}

#[path = "../../tests/cli/manual.rs"]
mod manual;

#[test]
fn every_command_in_the_docs_is_one() {
    let commands = manual::commands();
    assert!(commands.len() > 30);
    for (page, command) in commands {
        let words = shlex::split(command.split(" > ").next().unwrap()).unwrap();
        Cli::try_parse_from(words)
            .map(drop)
            .unwrap_or_else(|error| panic!("{page}: {command}\n{error}"));
    }
}
