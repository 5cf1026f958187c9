//! Downloads into the cache that Python's `huggingface_hub` uses.
//!
//! The `hf-hub` crate brings an async runtime, doubles the build, and ignores `HF_HUB_OFFLINE`.

mod cache;
mod client;
mod dataset;
mod name;
mod settings;

use std::path::PathBuf;

pub use dataset::{CachedDataset, HubDataset};
pub use name::HubName;

use self::cache::Cache;
use self::client::{Client, Listing};
use self::settings::Settings;
use crate::diagnostic::{Code, Diagnostic, Result};

type Failure = Box<dyn std::error::Error>;

impl HubName {
    pub fn is_cached(&self) -> bool {
        Settings::from_environment().is_ok_and(|hub| Cache::new(&hub, self).commit().is_some())
    }

    /// A cached file is used without asking the hub: it is what the user's job last loaded.
    /// `None` if the repository has no such file.
    pub fn file(&self, file: &str) -> Result<Option<PathBuf>> {
        let settings = Settings::from_environment()?;
        let cache = Cache::new(&settings, self);
        let pinned = cache.commit();
        if let Some(commit) = &pinned {
            let cached = cache.snapshot(commit, file);
            if cached.exists() {
                return Ok(Some(cached));
            }
            if settings.is_offline || cache.is_known_absent(commit, file) {
                return Ok(None);
            }
        }
        let fetched = match settings.is_offline {
            true => Err("it is not in the cache, and HF_HUB_OFFLINE is set".into()),
            false => self.fetch(&Client::new(&settings), &cache, file, pinned.as_deref()),
        };
        fetched.map_err(|reason| {
            let message = format!(
                "`{self}` is no folder here, and its {file} cannot be downloaded: {reason}"
            );
            Diagnostic::new(Code::DownloadFailed, message)
                .help("check the name and the network; a gated or private model needs HF_TOKEN")
        })
    }

    /// Stays on the cached commit, so that the files which Python has already are not orphaned.
    fn fetch(
        &self,
        client: &Client,
        cache: &Cache,
        file: &str,
        pinned: Option<&str>,
    ) -> std::result::Result<Option<PathBuf>, Failure> {
        let url = client.url(&self.repo, pinned.unwrap_or(self.revision()), file);
        let absent_at = |commit: Option<&str>| {
            // This only saves a request, so a cache that is read-only is no failure.
            commit.inspect(|commit| _ = cache.mark_absent(commit, file));
            Ok(None)
        };
        let remote = match (client.list(&url)?, pinned) {
            (Listing::Present(remote), _) => remote,
            (Listing::Absent { commit }, _) => return absent_at(commit.as_deref()),
            (Listing::Unexplained, Some(commit)) => {
                return match client.has_file(&self.repo, commit, file) {
                    Some(true) => Err("the hub lists it, but does not serve it".into()),
                    Some(false) => absent_at(pinned),
                    None => Ok(None),
                };
            }
            (Listing::Unexplained, None) => {
                return Err("the hub has no such repository, or no such file in it".into());
            }
        };
        if pinned.is_some_and(|commit| commit != remote.commit) {
            return Err("the hub offers it from another commit than was asked for".into());
        }
        cache.store(&remote, file, |blob| client.download(&url, &remote, blob)).map(Some)
    }
}
