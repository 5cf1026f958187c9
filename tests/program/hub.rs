//! Downloads, against a stand-in hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use super::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const CONFIG: &str = "model.path = 'acme/tiny'\ntask = [{ path = 't.jsonl', builder = 'text' }]";

/// Serves the demo's model as `acme/tiny`, to the token `secret`. It reports each request.
fn serve() -> (String, Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map_while(Result::ok) {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let [method, url, _] = head[0].split(' ').collect::<Vec<_>>()[..] else {
                panic!("{head:?}")
            };
            let body = std::fs::read(Path::new(DEMO_MODEL).join(url.rsplit('/').next().unwrap()));
            let status = if !head.iter().any(|line| line.ends_with("Bearer secret")) {
                401
            } else if body.is_ok() {
                200
            } else {
                404
            };
            let body = body.unwrap_or_default();
            log.send(format!("{method} {}", url.replace("/acme/tiny/resolve/", ""))).ok();
            let length = body.len();
            let head = format!(
                "HTTP/1.1 {status} \r\nx-repo-commit: {COMMIT}\r\netag: \"{length:x}\"\r\n\
                 content-length: {length}\r\nconnection: close\r\n\r\n"
            );
            stream.write_all(head.as_bytes()).unwrap();
            stream.write_all(if method == "GET" { &body } else { &[] }).unwrap();
        }
    });
    (endpoint, requests)
}

#[test]
fn only_what_is_needed_is_downloaded_once_into_pythons_cache() {
    let (endpoint, requests) = serve();
    let project = Project::new(&[("run.toml", CONFIG), ("t.jsonl", "{\"text\": \"Fog\"}")]);
    let online = |line, token| {
        Report::of(
            project
                .command(line)
                .env_remove("HF_HUB_OFFLINE")
                .env("HF_ENDPOINT", &endpoint)
                .env("HF_TOKEN", token),
        )
    };
    let downloads =
        || requests.try_iter().filter(|request| request.starts_with("GET")).collect::<Vec<_>>();

    assert_eq!(online("check run.toml", "wrong").faults(), ["download-failed run.toml:1"]);
    assert_eq!(online("trace run.toml", "secret").status, 0);
    assert_eq!(downloads(), ["GET main/config.json"]);
    assert_eq!(online("batch run.toml", "secret").status, 0);
    assert_eq!(
        downloads(),
        ["tokenizer.json", "tokenizer_config.json"].map(|name| format!("GET {COMMIT}/{name}"))
    );
    assert_eq!((online("batch run.toml", "secret").status, requests.try_iter().count()), (0, 0));
    assert_eq!(project.json("batch run.toml").status, 0);

    let repo = project.path("hf/hub/models--acme--tiny");
    assert_eq!(std::fs::read_to_string(repo.join("refs/main")).unwrap(), COMMIT);
    assert!(
        repo.join("snapshots")
            .join(COMMIT)
            .join("config.json")
            .read_link()
            .unwrap()
            .starts_with("../../blobs")
    );
}

#[test]
fn offline_mode_asks_nobody() {
    let ((endpoint, requests), project) = (serve(), Project::new(&[]));
    let report = Report::of(project.command("trace acme/tiny").env("HF_ENDPOINT", endpoint));
    assert!(report.json["diagnostics"][0]["message"].as_str().unwrap().contains("HF_HUB_OFFLINE"));
    assert_eq!((report.status, requests.try_iter().count()), (2, 0));
}
