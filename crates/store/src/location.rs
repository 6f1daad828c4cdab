use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

/// Where a store is. It prints without its password.
#[derive(Clone, PartialEq)]
pub enum Location {
    Folder(PathBuf),
    Postgres(Url),
}

impl Location {
    /// The errors never repeat `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text.split_once("://").map(|(scheme, _)| scheme.to_lowercase()).as_deref() {
            Some("postgres" | "postgresql") => Url::parse(text)
                .ok()
                // An @ after the host means that a bare / ? or # has cut the password short.
                .filter(|url| !url[url::Position::BeforePath..].split("password=").next().unwrap_or("").contains('@'))
                .map(Self::Postgres)
                .ok_or("this is not a valid PostgreSQL URL; percent-encode any / ? # or @ in its user or password"),
            Some(_) => Err("the store must be a folder, or a postgres:// URL"),
            None if text.trim().is_empty() => Err("the store's name is empty"),
            None => std::path::absolute(text).map(Self::Folder).map_err(|_| "the current folder cannot be read"),
        }
    }

    /// For the scrubber: as written, and as meant.
    pub fn secrets(&self) -> Vec<String> {
        let Self::Postgres(url) = self else {
            return Vec::new();
        };
        let written = url.password().into_iter();
        let in_query = url
            .query_pairs()
            .filter(|(key, _)| key == "password")
            .map(|(_, value)| value.into_owned());
        written
            .flat_map(|password| {
                [
                    password.to_owned(),
                    percent_decode_str(password)
                        .decode_utf8_lossy()
                        .into_owned(),
                ]
            })
            .chain(in_query)
            .collect()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(out),
            Self::Postgres(url) => {
                let mut shown = url.clone();
                let _ = shown.set_password(None);
                shown.set_query(None);
                shown.set_fragment(None);
                shown.fmt(out)
            }
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown() {
        for url in [
            "postgres://dog:s%40crets@db/fleet",
            "postgres://dog@db/fleet?password=s@crets",
        ] {
            let location = Location::parse(url).unwrap();
            assert_eq!(
                format!("{location} {location:?}"),
                "postgres://dog@db/fleet postgres://dog@db/fleet"
            );
            assert!(location.secrets().contains(&"s@crets".to_owned()));
        }
        assert!(Location::parse("postgres://dog:12/secret@db/fleet").is_err());
    }

    #[test]
    fn another_kind_of_url_is_not_taken_for_a_folder() {
        assert!(Location::parse("mysql://db/fleet").is_err());
        assert!(Location::parse("").is_err());
    }
}
