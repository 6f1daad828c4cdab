//! What Kubernetes takes for a name. Each is also a safe part of a path or a selector.

fn is_word(word: &str, longest: usize, is_inner: impl Fn(char) -> bool) -> bool {
    let is_edge = |character: char| character.is_ascii_alphanumeric();
    word.len() <= longest
        && word.starts_with(is_edge)
        && word.ends_with(is_edge)
        && word.chars().all(is_inner)
}

/// Of a node, or of a service account.
pub fn is_name(name: &str) -> bool {
    is_word(name, 253, |character| {
        character.is_ascii_lowercase() || character.is_ascii_digit() || "-.".contains(character)
    })
}

pub fn is_namespace(name: &str) -> bool {
    is_name(name) && name.len() <= 63 && !name.contains('.')
}

/// Of a label or a taint.
pub fn is_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
    is_name(prefix)
        && is_word(name, 63, |character| {
            character.is_ascii_alphanumeric() || "-_.".contains(character)
        })
}
