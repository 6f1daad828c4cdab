//! A scriptable HTTP server on loopback that remembers what it was asked.

#![allow(
    dead_code,
    reason = "the live suite and the command-line tests each use a part"
)]

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

pub const CHAT: &str = "/v1/chat/completions";

#[derive(Clone)]
pub enum Answer {
    Body(u16, String),
    Computed(Arc<dyn Fn(&Asked) -> Answer + Send + Sync>),
    /// These bytes and nothing else.
    Raw(&'static str),
    Hang,
    /// A 200 whose body never ends: one byte at a time, or as fast as it is read.
    Drip,
    Flood,
}

pub fn ok(body: impl ToString) -> Answer {
    Answer::Body(200, body.to_string())
}

pub fn status(code: u16) -> Answer {
    Answer::Body(code, String::new())
}

pub fn computed(answer: impl Fn(&Asked) -> Answer + Send + Sync + 'static) -> Answer {
    Answer::Computed(Arc::new(answer))
}

pub fn completion(text: &str) -> Answer {
    ok(
        json!({ "choices": [{ "message": { "content": text } }], "usage": { "completion_tokens": 4 } }),
    )
}

pub fn listing(model: &str, owner: &str) -> Answer {
    ok(json!({ "data": [{ "id": model, "owned_by": owner }] }))
}

#[derive(Clone)]
pub struct Asked {
    pub path: String,
    pub query: String,
    pub head: Vec<String>,
    pub authorization: String,
    pub body: Value,
    pub raw_body: String,
}

#[derive(Clone)]
pub struct Mock {
    pub url: String,
    routes: Arc<Mutex<HashMap<String, Answer>>>,
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl Mock {
    /// A healthy, idle vLLM.
    pub fn vllm() -> Self {
        Self::vllm_at("127.0.0.1:0")
    }

    pub fn vllm_at(address: &str) -> Self {
        let mock = Self::listen_at(address, None);
        mock.set("/v1/models", listing("big", "vllm"))
            .set("/health", ok(""))
            .set(CHAT, completion("Hi"));
        mock.set(
            "/metrics",
            ok("vllm:generation_tokens_total{engine=\"0\"} 100\n"),
        );
        mock
    }

    /// Every route is a 404 until it is set.
    pub fn listen(tls: Option<Arc<ServerConfig>>) -> Self {
        Self::listen_at("127.0.0.1:0", tls)
    }

    fn listen_at(address: &str, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let url = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr().unwrap()
        );
        let mock = Self {
            url,
            routes: Arc::default(),
            asked: Arc::default(),
        };
        let server = mock.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (server, tls) = (server.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => server.serve(StreamOwned::new(
                        ServerConnection::new(tls).unwrap(),
                        socket,
                    )),
                    None => server.serve(socket),
                });
            }
        });
        mock
    }

    pub fn set(&self, path: &str, answer: Answer) -> &Self {
        self.routes.lock().unwrap().insert(path.into(), answer);
        self
    }

    pub fn asked(&self, path: &str) -> Vec<Asked> {
        self.asked
            .lock()
            .unwrap()
            .iter()
            .filter(|asked| asked.path == path)
            .cloned()
            .collect()
    }

    /// Waits until `path` has been asked for `count` more times, which is how tests let ticks pass.
    #[track_caller]
    pub fn await_more(&self, count: usize, path: &str) {
        let target = self.asked(path).len() + count;
        assert!(
            crate::sandbox::comes_true(|| self.asked(path).len() >= target),
            "{path} was not asked for"
        );
    }

    fn serve(&self, socket: impl Read + Write) -> Option<()> {
        let mut reader = BufReader::new(socket);
        let head: Vec<String> = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let header = |name: &str| {
            let value = |line: &String| {
                line.get(..name.len())
                    .is_some_and(|start| start.eq_ignore_ascii_case(name))
            };
            head.iter()
                .find(|line| value(line))
                .map_or("", |line| &line[name.len()..])
        };
        let mut body = vec![0; header("content-length: ").parse().unwrap_or(0)];
        reader.read_exact(&mut body).ok()?;
        let target = head.first()?.split(' ').nth(1)?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let asked = Asked {
            path: path.into(),
            query: query.into(),
            head: head.clone(),
            authorization: header("authorization: ").into(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
            raw_body: String::from_utf8_lossy(&body).into_owned(),
        };
        self.asked.lock().unwrap().push(asked.clone());

        let mut socket = reader.into_inner();
        let mut answer = self
            .routes
            .lock()
            .unwrap()
            .get(&asked.path)
            .cloned()
            .unwrap_or(status(404));
        loop {
            match answer {
                Answer::Computed(compute) => answer = compute(&asked),
                Answer::Body(code, body) => {
                    return write!(
                        socket,
                        "HTTP/1.1 {code} X\r\nConnection: close\r\nLocation: /elsewhere\r\nContent-Length: {}\r\n\r\n{body}",
                        body.len()
                    )
                    .ok();
                }
                Answer::Raw(bytes) => return socket.write_all(bytes.as_bytes()).ok(),
                Answer::Hang => return socket.read(&mut [0]).ok().map(drop),
                Answer::Drip | Answer::Flood => {
                    let (size, pause) = if matches!(answer, Answer::Drip) {
                        (1, 20)
                    } else {
                        (1 << 16, 0)
                    };
                    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
                    loop {
                        socket.write_all(&vec![b' '; size]).ok()?;
                        std::thread::sleep(Duration::from_millis(pause));
                    }
                }
            }
        }
    }
}
