//! The environment variables of `huggingface_hub`, in its order of precedence.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::resolve_path;
use crate::diagnostic::{Code, Diagnostic, Result};

const USUAL_TIMEOUT_SECONDS: u64 = 10;

pub struct Settings {
    pub cache: PathBuf,
    pub datasets_cache: PathBuf,
    pub endpoint: String,
    pub token: Option<String>,
    pub is_offline: bool,
    pub uses_symlinks: bool,
    /// How long to wait for a file's description, and for its download to begin.
    pub listing_timeout: Duration,
    pub download_timeout: Duration,
}

/// The first of these that is set.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn path(names: &[&str]) -> Option<PathBuf> {
    variable(names).map(|text| resolve_path(Path::new(""), &text))
}

fn flag(names: &[&str]) -> bool {
    variable(names)
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn timeout(name: &str) -> Duration {
    let seconds = variable(&[name]).and_then(|text| text.parse::<u32>().ok()).filter(|&n| n > 0);
    Duration::from_secs(seconds.map_or(USUAL_TIMEOUT_SECONDS, u64::from))
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let user_cache =
            path(&["XDG_CACHE_HOME"]).or(std::env::home_dir().map(|home| home.join(".cache")));
        let home = path(&["HF_HOME"]).or(user_cache.map(|cache| cache.join("huggingface")));
        let home = home.ok_or_else(|| {
            Diagnostic::new(Code::DownloadFailed, "there is no home folder for the cache")
                .help("set HF_HOME")
        })?;
        let token_file = path(&["HF_TOKEN_PATH"]).unwrap_or(home.join("token"));
        let token = variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])
            .or_else(|| std::fs::read_to_string(token_file).ok())
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty() && !flag(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]));
        let endpoint = variable(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co".to_owned());
        Ok(Self {
            cache: path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or(home.join("hub")),
            datasets_cache: path(&["HF_DATASETS_CACHE"]).unwrap_or(home.join("datasets")),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            token,
            is_offline: flag(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
            uses_symlinks: !flag(&["HF_HUB_DISABLE_SYMLINKS"]),
            listing_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
        })
    }
}
