//! `owner/name`, perhaps with `@revision`.

use std::fmt;

pub struct HubName {
    pub repo: String,
    /// A branch, tag or commit.
    pub written_revision: Option<String>,
}

impl HubName {
    /// `None` for what can only be a local path.
    pub fn parse(text: &str) -> Option<Self> {
        let (repo, revision) = match text.split_once('@') {
            Some((repo, revision)) => (repo, Some(revision)),
            None => (text, None),
        };
        // They become parts of paths and of URLs.
        let is_plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let file_endings = [".json", ".toml", ".jsonl", ".pt2", ".graph", ".safetensors", ".jinja"];
        let is_name = repo.split('/').count() <= 2
            && repo
                .split('/')
                .chain(revision.into_iter().flat_map(|it| it.split('/')))
                .all(is_plain)
            && !file_endings.iter().any(|ending| repo.ends_with(ending));
        is_name.then(|| Self { repo: repo.to_owned(), written_revision: revision.map(Into::into) })
    }

    pub fn revision(&self) -> &str {
        self.written_revision.as_deref().unwrap_or("main")
    }

    pub fn owner(&self) -> Option<&str> {
        self.repo.split_once('/').map(|(owner, _)| owner)
    }
}

impl fmt::Display for HubName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.repo)?;
        self.written_revision.iter().try_for_each(|revision| write!(f, "@{revision}"))
    }
}
