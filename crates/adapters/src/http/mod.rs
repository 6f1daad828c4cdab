//! HTTP: one request on one new connection, under one deadline.
//!
//! It is built on hyper directly because the stage that fails decides whether we may restore: a
//! name, a certificate or our own sockets never count, and a refusal or a stall may. There are no
//! redirects, retries or proxies, which would all put someone else's answer in the server's place.

mod address;
mod connect;
mod headers;
mod send_guard;
mod tls;

use std::error::Error;
use std::pin::pin;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, timeout_at};

use crate::providers::aws::Signer;
pub use address::Address;
pub use headers::Headers;
pub(crate) use send_guard::SendGuard;
pub use tls::{Trust, crypto};

pub const REPLY_LIMIT: usize = 4 << 20;
/// Also the longest head that a reply may have.
const BUFFER: usize = 32 << 10;

/// Why no status line came.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Dns(String),
    Tls(String),
    /// Our own sockets or routes.
    Local(String),
    Refused,
    ConnectTimeout,
    /// Reset, closed or unreachable.
    Lost(String),
    NotHttp,
    Timeout,
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub end: End,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum End {
    #[default]
    Complete,
    /// Still going at the deadline.
    Stalled,
    Cut,
    TooLarge,
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// `Null` unless this is a success with a JSON body.
    pub fn json(&self) -> serde_json::Value {
        self.is_ok()
            .then(|| serde_json::from_slice(&self.body).ok())
            .flatten()
            .unwrap_or_default()
    }
}

pub struct Call<'a> {
    /// Below the address's own path.
    pub path: &'a str,
    /// With a body it is a POST.
    pub json: Option<String>,
    pub authorization: Option<&'a HeaderValue>,
    pub deadline: Instant,
}

pub struct Client {
    pub address: Address,
    tls: Option<tokio_rustls::TlsConnector>,
    headers: Headers,
    signer: Option<Box<Signer>>,
}

impl Client {
    pub fn new(
        address: Address,
        trust: &mut Trust,
        ca_file: Option<&std::path::Path>,
    ) -> Result<Self, String> {
        let tls = (address.is_https() || ca_file.is_some())
            .then(|| trust.connector(ca_file))
            .transpose()?;
        Ok(Self {
            tls: tls.filter(|_| address.is_https()),
            address,
            headers: Headers::default(),
            signer: None,
        })
    }

    pub fn with_headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    /// It signs only GETs.
    pub fn with_signer(self, signer: Option<Signer>) -> Self {
        Self {
            signer: signer.map(Box::new),
            ..self
        }
    }

    /// A client for the page `name` in the same folder as this one's page. It does not sign.
    pub(crate) fn beside(&self, name: &str) -> Self {
        let address = self.address.beside(name);
        Self {
            address,
            tls: self.tls.clone(),
            headers: self.headers.clone(),
            signer: None,
        }
    }

    pub async fn fetch(&self, call: Call<'_>) -> Result<Reply, Failure> {
        let mut body = Vec::new();
        let reply = self
            .stream(call, REPLY_LIMIT, &mut |chunk| {
                body.extend_from_slice(chunk)
            })
            .await?;
        Ok(Reply { body, ..reply })
    }

    /// Hands the body to `sink` as it comes, up to `limit` bytes.
    pub async fn stream(
        &self,
        call: Call<'_>,
        limit: usize,
        sink: &mut dyn FnMut(&[u8]),
    ) -> Result<Reply, Failure> {
        let deadline = call.deadline;
        let mut request = self
            .request(call)
            .map_err(|error| Failure::Local(error.to_string()))?;
        if let Some(signer) = &self.signer {
            let url = format!(
                "http{}://{}{}",
                if self.tls.is_some() { "s" } else { "" },
                self.address.authority(),
                request.uri()
            );
            request.headers_mut().extend(
                Box::pin(signer.headers_to_get(&url))
                    .await
                    .map_err(Failure::Local)?,
            );
        }
        let socket = connect::connect(&self.address, self.tls.as_ref(), deadline).await?;
        let (mut sender, connection) = http1::Builder::new()
            .max_buf_size(BUFFER)
            .handshake(TokioIo::new(socket))
            .await
            .map_err(|error| failure(&error))?;

        let mut exchange = pin!(async move {
            let head = timeout_at(deadline, sender.send_request(request))
                .await
                .map_err(|_| Failure::Timeout)?;
            let (head, mut body) = head.map_err(|error| failure(&error))?.into_parts();
            let mut size = 0;
            let end = loop {
                match timeout_at(deadline, body.frame()).await {
                    Ok(None) => break End::Complete,
                    Ok(Some(Ok(frame))) => {
                        let chunk = frame.into_data().unwrap_or_default();
                        size += chunk.len();
                        if size > limit {
                            break End::TooLarge;
                        }
                        sink(&chunk);
                    }
                    Ok(Some(Err(_))) => break End::Cut,
                    Err(_) => break End::Stalled,
                }
            };
            Ok(Reply {
                status: head.status.as_u16(),
                headers: head.headers,
                body: Vec::new(),
                end,
            })
        });
        // Driven here and not in a task, so the socket closes with this call and the server can
        // cancel a request that we have given up on.
        tokio::select! {
            biased;
            reply = &mut exchange => return reply,
            _ = connection => {}
        }
        exchange.await
    }

    fn request(&self, call: Call<'_>) -> Result<Request<Full<Bytes>>, hyper::http::Error> {
        let mut request = Request::builder()
            .uri(self.address.target(call.path))
            .header(header::HOST, self.address.authority())
            .header(
                header::USER_AGENT,
                concat!("wattchdog/", env!("CARGO_PKG_VERSION")),
            )
            .header(header::ACCEPT, "*/*")
            .header(header::CACHE_CONTROL, "no-cache")
            .header(header::CONNECTION, "close");
        if let Some(authorization) = call.authorization.or(self.address.basic_auth()) {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        if call.json.is_some() {
            request = request
                .method(Method::POST)
                .header(header::CONTENT_TYPE, "application/json");
        }
        if let Some(headers) = request.headers_mut() {
            headers.extend(self.headers.0.clone());
        }
        request.body(call.json.unwrap_or_default().into())
    }
}

fn failure(error: &hyper::Error) -> Failure {
    match error.source().and_then(|source| source.downcast_ref()) {
        Some(error) => connect::failure(error),
        None if error.is_parse() => Failure::NotHttp,
        None => Failure::Lost("the server closed the connection without a reply".into()),
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Dns(why) => write!(out, "the name does not resolve ({why})"),
            Self::Tls(why) => write!(out, "TLS failed ({why})"),
            Self::Local(why) | Self::Lost(why) => out.write_str(why),
            Self::Refused => out.write_str("the connection was refused"),
            Self::ConnectTimeout => out.write_str("the connection timed out"),
            Self::NotHttp => out.write_str("the reply is not HTTP"),
            Self::Timeout => out.write_str("no reply came in time"),
        }
    }
}
