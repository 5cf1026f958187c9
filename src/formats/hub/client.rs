//! Asking the hub about a file, and downloading it.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use ureq::Body;
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use super::{Failure, Settings};
use crate::diagnostic::words;
use crate::formats::datum::hex;

const MAX_DOWNLOAD: u64 = 256 << 20;
const MAX_WEIGHTS_DOWNLOAD: u64 = 64 << 30;
const MAX_REDIRECTS: usize = 5;
const RETRIES: u32 = 3;
const LONGEST_PAUSE_SECONDS: u64 = 20;
/// A download that is slower than this on average has stalled.
const SLOWEST_BYTES_PER_SECOND: u64 = 50_000;

pub struct Client<'a>(&'a Settings);

/// What the hub says of a file.
pub enum Listing {
    Present(Remote),
    /// The repository is there, and the file is not.
    Absent {
        commit: Option<String>,
    },
    /// A 404 that does not say what is missing, as mirrors give.
    Unexplained,
}

pub struct Remote {
    pub commit: String,
    pub etag: String,
    size: Option<u64>,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self(settings)
    }

    pub fn url(&self, repo: &str, revision: &str, file: &str) -> String {
        format!("{}/{repo}/resolve/{}/{file}", self.0.endpoint, revision.replace('/', "%2F"))
    }

    pub fn list(&self, url: &str) -> Result<Listing, Failure> {
        let timeout = self.0.listing_timeout;
        // A large file is described by the redirect to where it is stored.
        let describes_file =
            |response: &Response<Body>| header(response, "x-linked-etag").is_some();
        let (response, commit) = self.follow(Method::HEAD, url, [timeout; 2], describes_file)?;
        let etag = header(&response, "x-linked-etag").or(header(&response, "etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        match (response.status().as_u16(), header(&response, "x-error-code")) {
            (404, Some("EntryNotFound")) => Ok(Listing::Absent { commit }),
            (404, None) => Ok(Listing::Unexplained),
            (200..400, _) => {
                let (commit, etag) = commit
                    .zip(etag.filter(|etag| is_hash(etag)))
                    .ok_or("the server does not answer as a hub does")?;
                let length = header(&response, "content-length");
                let size = header(&response, "x-linked-size")
                    .or(length.filter(|_| response.status().is_success()))
                    .and_then(|size| size.parse().ok());
                Ok(Listing::Present(Remote { commit, etag: etag.to_owned(), size }))
            }
            _ => Err(refusal(&response)),
        }
    }

    /// Whether the commit has that file, going by the list of its files. `None` if there is no list.
    pub fn has_file(&self, repo: &str, commit: &str, file: &str) -> Option<bool> {
        let url = format!("{}/api/models/{repo}/revision/{commit}", self.0.endpoint);
        let (response, _) =
            self.follow(Method::GET, &url, [self.0.listing_timeout; 2], |_| false).ok()?;
        let card: serde_json::Value =
            serde_json::from_slice(&response.into_body().read_to_vec().ok()?).ok()?;
        let files = card["siblings"].as_array().filter(|_| card["sha"] == commit)?;
        Some(files.iter().any(|listed| listed["rfilename"] == file))
    }

    /// Fails unless what arrives has the size and the hash that the hub gave for it.
    pub fn download(&self, url: &str, remote: &Remote, out: &mut File) -> Result<(), Failure> {
        let limit = if url.ends_with(".safetensors") { MAX_WEIGHTS_DOWNLOAD } else { MAX_DOWNLOAD };
        let most = remote.size.unwrap_or(limit);
        if most > limit {
            return Err(format!("it is larger than {}", words::bytes(limit as usize)).into());
        }
        let to_begin = self.0.download_timeout;
        let to_finish = to_begin + Duration::from_secs(60 + most / SLOWEST_BYTES_PER_SECOND);
        let (response, _) = self.follow(Method::GET, url, [to_begin, to_finish], |_| false)?;
        if !response.status().is_success() {
            return Err(refusal(&response));
        }
        let mut body = response.into_body().into_reader().take(most + 1);
        let (mut digest, mut size) = (remote.digest(), 0);
        let mut block = vec![0; 256 << 10];
        while let read @ 1.. = body.read(&mut block)? {
            out.write_all(&block[..read])?;
            digest.iter_mut().for_each(|digest| digest.update(&block[..read]));
            size += read as u64;
        }
        if size > most || remote.size.is_some_and(|wanted| wanted != size) {
            return Err("what arrived is not of the size that the hub gave".into());
        }
        match digest.is_none_or(|digest| hex(digest.finish().as_ref()) == remote.etag) {
            true => Ok(out.sync_data()?),
            false => Err("what arrived does not have the hash that the hub gave".into()),
        }
    }

    /// The response at the end of the redirects, and the last commit that was named on the way.
    fn follow(
        &self,
        method: Method,
        url: &str,
        timeouts: [Duration; 2],
        is_enough: impl Fn(&Response<Body>) -> bool,
    ) -> Result<(Response<Body>, Option<String>), Failure> {
        let (mut url, mut commit): (Uri, _) = (url.parse()?, None);
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(&method, &url, timeouts)?;
            let named = header(&response, "x-repo-commit").filter(|commit| is_hash(commit));
            commit = named.map(str::to_owned).or(commit);
            match header(&response, "location") {
                Some(target) if response.status().is_redirection() && !is_enough(&response) => {
                    url = redirected(&url, target).parse()?;
                }
                _ => return Ok((response, commit)),
            }
        }
        Err("too many redirects".into())
    }

    /// Tries again while the hub is busy. The token goes to the endpoint's own origin alone.
    fn send(
        &self,
        method: &Method,
        url: &Uri,
        [to_begin, to_finish]: [Duration; 2],
    ) -> Result<Response<Body>, Failure> {
        let is_hub = origin(url) == origin(&self.0.endpoint.parse()?);
        let mut tries = 0;
        loop {
            let mut request =
                Request::builder().method(method).uri(url).header("accept-encoding", "identity");
            if let Some(token) = self.0.token.as_ref().filter(|_| is_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let request = AGENT
                .configure_request(request.body(())?)
                .timeout_recv_response(Some(to_begin))
                .timeout_recv_body(Some(to_finish));
            let response = AGENT.run(request.build())?;
            if tries == RETRIES || !matches!(response.status().as_u16(), 429 | 500 | 502..=504) {
                return Ok(response);
            }
            let asked = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
            let pause = asked.unwrap_or(1 << tries).min(LONGEST_PAUSE_SECONDS);
            std::thread::sleep(Duration::from_secs(pause));
            tries += 1;
        }
    }
}

impl Remote {
    /// A large file's etag is its SHA-256, and a small one's is its name in git.
    fn digest(&self) -> Option<Context> {
        match self.etag.len() {
            64 => Some(Context::new(&SHA256)),
            40 => {
                let mut digest = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
                digest.update(format!("blob {}\0", self.size?).as_bytes());
                Some(digest)
            }
            _ => None,
        }
    }
}

static AGENT: LazyLock<ureq::Agent> = LazyLock::new(|| {
    #[allow(deprecated, reason = "the alternative, aws-lc, adds minutes to the first build")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(crypto).build())
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("shardscope/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(Duration::from_secs(10)));
    config.build().into()
});

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn refusal(response: &Response<Body>) -> Failure {
    match header(response, "x-error-code") {
        Some("RepoNotFound") => "the hub has no such repository, or it is private".into(),
        Some("RevisionNotFound") => "the repository has no such revision".into(),
        Some("GatedRepo") => "the repository is gated".into(),
        _ => format!("the hub answered {}", response.status()).into(),
    }
}

/// Scheme, host and port.
fn origin(url: &Uri) -> String {
    let (scheme, host) = (url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default());
    let port = url.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    format!("{scheme}://{host}:{port}").to_lowercase()
}

/// Where a `Location` header leads.
fn redirected(from: &Uri, target: &str) -> String {
    let scheme = from.scheme_str().unwrap_or_default();
    let authority = from.authority().map_or("", |authority| authority.as_str());
    let folder = from.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    match target {
        _ if target.starts_with("http://") || target.starts_with("https://") => target.to_owned(),
        _ if target.starts_with("//") => format!("{scheme}:{target}"),
        _ if target.starts_with('/') => format!("{scheme}://{authority}{target}"),
        _ => format!("{scheme}://{authority}{folder}/{target}"),
    }
}

/// Commits and etags become file names, so only hex digits pass.
pub fn is_hash(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
