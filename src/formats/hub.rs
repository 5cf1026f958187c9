//! Downloads into the cache that Python's `huggingface_hub` uses.
//!
//! The `hf-hub` crate would do this, but it brings an async runtime and doubles the build.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

use crate::diagnostic::{Code, Diagnostic, Result};

const MAX_DOWNLOAD: u64 = 256 << 20;
const MAX_WEIGHTS_DOWNLOAD: u64 = 64 << 30;
const MAX_REDIRECTS: usize = 5;

pub struct Hub {
    cache: PathBuf,
    endpoint: String,
    token: Option<String>,
    offline: bool,
}

/// What the hub says of a file.
struct Listing {
    commit: Option<String>,
    /// `None` if there is no such file.
    etag: Option<String>,
}

type Failure = Box<dyn std::error::Error>;

impl Hub {
    pub fn from_environment() -> Result<Self> {
        let var = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| var(name).map(|text| crate::config::resolve_path(Path::new(""), &text));
        let user_cache =
            || path("XDG_CACHE_HOME").or(std::env::home_dir().map(|home| home.join(".cache")));
        let home = path("HF_HOME").or(user_cache().map(|cache| cache.join("huggingface")));
        let home = home.ok_or_else(|| {
            Diagnostic::new(Code::DownloadFailed, "there is no home folder for the cache")
                .help("set HF_HOME")
        })?;
        let truthy =
            |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        let token = var("HF_TOKEN").or_else(|| fs::read_to_string(home.join("token")).ok());
        let endpoint = var("HF_ENDPOINT").unwrap_or("https://huggingface.co".to_owned());
        Ok(Self {
            cache: path("HF_HUB_CACHE").unwrap_or(home.join("hub")),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            token: token.map(|token| token.trim().to_owned()),
            offline: var("HF_HUB_OFFLINE").is_some_and(truthy),
        })
    }

    /// A cached file is used without asking the hub: it is what the user's job last loaded.
    pub fn file(&self, repo: &str, name: &str) -> Result<Option<PathBuf>> {
        let root = self.cache.join(format!("models--{}", repo.replace('/', "--")));
        let pinned = fs::read_to_string(root.join("refs/main")).ok().and_then(|text| hash(&text));
        if let Some(commit) = &pinned {
            let cached = root.join("snapshots").join(commit).join(name);
            if cached.exists() {
                return Ok(Some(cached));
            }
            if self.offline || root.join(".no_exist").join(commit).join(name).exists() {
                return Ok(None);
            }
        }
        let fetched = match self.offline {
            true => Err("it is not in the cache, and HF_HUB_OFFLINE is set".into()),
            false => self.fetch(&root, repo, name, pinned),
        };
        fetched.map_err(|reason| {
            let message = format!(
                "`{repo}` is no folder here, and its {name} cannot be downloaded: {reason}"
            );
            Diagnostic::new(Code::DownloadFailed, message)
                .help("check the name and the network; a gated or private model needs HF_TOKEN")
        })
    }

    /// Stays on the cached commit, so that the files which Python has already are not orphaned.
    fn fetch(
        &self,
        root: &Path,
        repo: &str,
        name: &str,
        pinned: Option<String>,
    ) -> std::result::Result<Option<PathBuf>, Failure> {
        let revision = pinned.as_deref().unwrap_or("main");
        let url = format!("{}/{repo}/resolve/{revision}/{name}", self.endpoint);
        let agent = agent();
        let listing = self.list(&agent, url.clone())?;
        let Some(commit) = pinned.clone().or(listing.commit) else { return Ok(None) };
        let Some(etag) = listing.etag else {
            write_whole(&root.join(".no_exist").join(&commit).join(name), io::empty())?;
            return Ok(None);
        };
        let blob = root.join("blobs").join(&etag);
        if !blob.exists() {
            let is_weights = name.ends_with(".safetensors");
            let (limit, minutes) =
                if is_weights { (MAX_WEIGHTS_DOWNLOAD, 240) } else { (MAX_DOWNLOAD, 5) };
            let request = self.authorized(agent.get(&url)).config();
            let mut response =
                request.timeout_global(Some(Duration::from_secs(60 * minutes))).build().call()?;
            if !response.status().is_success() {
                return Err(format!("the hub answered {}", response.status()).into());
            }
            write_whole(&blob, response.body_mut().with_config().limit(limit).reader())?;
        }
        let snapshot = root.join("snapshots").join(&commit);
        fs::create_dir_all(&snapshot)?;
        match std::os::unix::fs::symlink(format!("../../blobs/{etag}"), snapshot.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        if pinned.is_none() {
            write_whole(&root.join("refs/main"), commit.as_bytes())?;
        }
        Ok(Some(snapshot.join(name)))
    }

    fn list(&self, agent: &ureq::Agent, mut url: String) -> std::result::Result<Listing, Failure> {
        for _ in 0..MAX_REDIRECTS {
            let request = self.authorized(agent.head(&url)).config().max_redirects(0).build();
            let response = request.call()?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            let commit = header("x-repo-commit").and_then(hash);
            let etag = header("x-linked-etag").or(header("etag")).and_then(hash);
            match (response.status().as_u16(), header("location")) {
                (404, _) => return Ok(Listing { commit, etag: None }),
                (200..400, _) if commit.is_some() && etag.is_some() => {
                    return Ok(Listing { commit, etag });
                }
                // A renamed repository.
                (300..400, Some(path)) if path.starts_with('/') => {
                    url = format!("{}{path}", self.endpoint)
                }
                (200..400, _) => return Err("the server does not answer as a hub does".into()),
                _ => return Err(format!("the hub answered {}", response.status()).into()),
            }
        }
        Err("too many redirects".into())
    }

    fn authorized<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }
}

fn agent() -> ureq::Agent {
    #[allow(deprecated, reason = "the alternative, aws-lc, adds minutes to the first build")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(crypto).build())
        .http_status_as_error(false)
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .user_agent(concat!("shardscope/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_global(Some(Duration::from_secs(300)));
    config.build().into()
}

/// A commit or an etag. They become file names, so only hex digits pass.
fn hash(text: &str) -> Option<String> {
    let text = text.trim().trim_start_matches("W/").trim_matches('"');
    (!text.is_empty() && text.bytes().all(|b| b.is_ascii_hexdigit())).then(|| text.to_owned())
}

/// Another process may be reading the cache, so a file appears whole or not at all.
fn write_whole(path: &Path, mut content: impl io::Read) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = super::file::temporary_beside(path)?;
    io::copy(&mut content, &mut file)?;
    file.persist(path)?;
    Ok(())
}
