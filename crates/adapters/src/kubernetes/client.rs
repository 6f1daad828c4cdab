//! Calls to the API server, each under a deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{Method, Request};
use kube::client::ClientBuilder;
use kube::config::KubeConfigOptions;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use wattchdog_runtime::latencies;

use crate::http::SendGuard;
use crate::secrets::{in_full, quote};

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Client {
    pub(super) inner: kube::Client,
    config: Arc<kube::Config>,
    /// Without credentials.
    pub server: String,
}

pub(super) struct Failure {
    /// 0 if the server did not answer.
    pub status: u16,
    pub why: String,
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                // Only this cause names the budget that has refused an eviction.
                let mut causes = status.details.iter().flat_map(|details| &details.causes);
                let budget = causes.find(|cause| cause.reason == "DisruptionBudget");
                Self {
                    status: status.code,
                    why: quote(budget.map_or(&status.message, |cause| &cause.message)),
                }
            }
            // Its text may quote what a credential plugin printed.
            kube::Error::Auth(_) => Self {
                status: 0,
                why: "the kubeconfig's credentials cannot be loaded".into(),
            },
            error => Self {
                status: 0,
                why: in_full(&error),
            },
        }
    }
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.why
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, kube::Error>>) -> Result<T, Failure> {
    let why = || format!("the API server did not answer in {}s", DEADLINE.as_secs());
    Ok(tokio::time::timeout(DEADLINE, call)
        .await
        .map_err(|_| Failure {
            status: 0,
            why: why(),
        })??)
}

impl Client {
    /// From `KUBECONFIG`, `~/.kube/config` or the Pod's service account. It makes no call.
    pub async fn new(context: Option<String>) -> Result<Self, String> {
        let _ = crate::http::crypto().install_default();
        // A kubeconfig that was asked for and cannot be read must not fall back to another cluster.
        let is_named = context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
        // Only the first line: a parser goes on to quote the file, which holds keys.
        let first_line = |error: &dyn std::error::Error| {
            quote(error.to_string().lines().next().unwrap_or_default())
        };
        let mut config = match is_named {
            true => kube::Config::from_kubeconfig(&KubeConfigOptions {
                context,
                ..Default::default()
            })
            .await
            .map_err(|error| first_line(&error))?,
            false => kube::Config::infer()
                .await
                .map_err(|error| first_line(&error))?,
        };
        config.headers.push((
            USER_AGENT,
            HeaderValue::from_static(concat!("wattchdog/", env!("CARGO_PKG_VERSION"))),
        ));
        // A retry is the gate's to decide: the client's own could outlast a permit.
        config.default_retry = false;
        let url = &config.cluster_url;
        let server = format!(
            "{}:{}",
            url.host().unwrap_or_default(),
            url.port_u16().unwrap_or(443)
        );
        let inner = kube::Client::try_from(config.clone()).map_err(Failure::from)?;
        Ok(Self {
            inner,
            config: Arc::new(config),
            server,
        })
    }

    /// A client with connections of its own, on which nothing is written once `guard` says no.
    pub(super) async fn guarded(&self, guard: &SendGuard) -> Result<GuardedClient, Failure> {
        let parts = (kube::Config::clone(&self.config), guard.clone());
        // It may run a credential plugin, and wait for it.
        let build = tokio::task::spawn_blocking(|| {
            ClientBuilder::try_from(parts).map(ClientBuilder::build)
        });
        let inner = in_time(async {
            build
                .await
                .map_err(|error| kube::Error::Service(error.into()))?
        })
        .await?;
        Ok(GuardedClient {
            client: Self {
                inner,
                ..self.clone()
            },
            guard: guard.clone(),
        })
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<T, Failure> {
        let (kind, body) = body.map_or(("application/json", Vec::new()), |(kind, body)| {
            (kind, body.to_string().into())
        });
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, kind)
            .body(body);
        let request = request.map_err(|error| Failure {
            status: 0,
            why: error.to_string(),
        })?;
        let call = format!("{} {}", request.method(), request.uri().path());
        let began = Instant::now();
        let result = in_time(self.inner.request(request)).await;
        latencies::api_call("kubernetes", &call, &result, began.elapsed());
        result
    }

    pub(super) async fn text(&self, path: &str) -> Result<String, Failure> {
        let request = Request::get(path).body(Vec::new());
        let request = request.map_err(|error| Failure {
            status: 0,
            why: error.to_string(),
        })?;
        in_time(async {
            let reply = self.inner.send(request.map(Into::into)).await?;
            let (status, body) = (reply.status(), reply.into_body().collect_bytes().await?);
            Ok((status, String::from_utf8_lossy(&body).into_owned()))
        })
        .await
        .and_then(|(status, text)| match status.is_success() {
            true => Ok(text),
            false => Err(Failure {
                status: status.as_u16(),
                why: quote(&text),
            }),
        })
    }

    /// The kubeconfig's, or the Pod's own.
    pub fn namespace(&self) -> &str {
        self.inner.default_namespace()
    }

    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        fields: &str,
        labels: &str,
    ) -> Result<Vec<T>, Failure> {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        let query = query
            .append_pair("fieldSelector", fields)
            .append_pair("labelSelector", labels)
            .finish();
        Ok(self
            .call::<super::objects::List<T>>(Method::GET, &format!("{path}?{query}"), None)
            .await?
            .items)
    }
}

/// For the deletions that need a permit.
pub(super) struct GuardedClient {
    client: Client,
    guard: SendGuard,
}

/// How a deletion ended, if it did not fail.
pub(super) enum Deleted {
    /// It was deleted, or had gone already.
    Yes,
    /// Someone has written to the object since it was read.
    Conflict,
}

impl GuardedClient {
    /// The API server refuses it unless the object is still as it was read. That also stops a request
    /// that the network delivers late.
    pub async fn delete(&self, path: &str, uid: &str, version: &str) -> Result<Deleted, Failure> {
        let may_send = || {
            self.guard.check().map_err(|why| Failure {
                status: 0,
                why: why.to_string(),
            })
        };
        may_send()?;
        let preconditions = serde_json::json!({"uid": uid, "resourceVersion": version});
        let options =
            serde_json::json!({"preconditions": preconditions, "propagationPolicy": "Background"});
        match self
            .client
            .call::<IgnoredAny>(Method::DELETE, path, Some(("application/json", &options)))
            .await
        {
            Ok(_) | Err(Failure { status: 404, .. }) => Ok(Deleted::Yes),
            Err(Failure { status: 409, .. }) => Ok(Deleted::Conflict),
            Err(failure @ Failure { status: 0, .. }) => may_send().and(Err(failure)),
            Err(failure) => Err(failure),
        }
    }
}
