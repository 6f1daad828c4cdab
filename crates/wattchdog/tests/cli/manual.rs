//! Takes the commands out of the README and the docs.

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Each of ours that stands in a shell block, with its page, in order.
pub fn commands() -> Vec<(String, String)> {
    let docs = std::fs::read_dir(format!("{ROOT}/docs")).unwrap();
    let mut pages =
        Vec::from_iter(docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display())));
    pages.retain(|page| page.ends_with(".md"));
    pages.push("README.md".into());
    pages.sort();
    let mut commands = Vec::new();
    for page in pages {
        let text = std::fs::read_to_string(format!("{ROOT}/{page}"))
            .unwrap()
            .replace("\\\n", "");
        let lines = text
            .split("```sh\n")
            .skip(1)
            .flat_map(|block| block.split("```").next().unwrap().lines());
        let lines = lines.map(|line| {
            line.split("  #")
                .next()
                .unwrap()
                .trim()
                .replace("cargo run --", "wattchdog")
        });
        commands.extend(
            lines
                .filter(|line| line.starts_with("wattchdog "))
                .map(|line| (page.clone(), line)),
        );
    }
    commands
}
