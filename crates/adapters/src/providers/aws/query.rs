//! Signed calls to AWS's query APIs. The SDK finds the credentials; its EC2 client is far larger than
//! the six calls that we make.

use std::time::{Duration, SystemTime};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::Provider::Rustls;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode::Ring;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_types::body::SdkBody;
use http_body_util::{BodyExt, Limited};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use tokio::sync::{Mutex, OnceCell};
use wattchdog_runtime::latencies;

use crate::http::SendGuard;
use crate::secrets::{self, in_full, quote};

const DEADLINE: Duration = Duration::from_secs(10);
const REPLY_LIMIT: usize = 32 << 20;
const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
/// Credentials are fetched again after this, or this long before they expire.
const RENEW: Duration = Duration::from_secs(300);
const THROTTLES: [&str; 5] = [
    "RequestLimitExceeded",
    "Throttling",
    "ThrottlingException",
    "ResourceContention",
    "ScalingActivityInProgress",
];

pub(super) struct Service {
    name: &'static str,
    version: &'static str,
    endpoint_variable: &'static str,
}

pub(super) const EC2: Service = Service {
    name: "ec2",
    version: "2016-11-15",
    endpoint_variable: "AWS_ENDPOINT_URL_EC2",
};
pub(super) const AUTO_SCALING: Service = Service {
    name: "autoscaling",
    version: "2011-01-01",
    endpoint_variable: "AWS_ENDPOINT_URL_AUTO_SCALING",
};

#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// AWS wants fewer calls, or is not there. Nothing in the request is at fault.
    Busy(String),
    Refused(String),
}

pub(super) type Parameters = Vec<(String, String)>;

#[derive(Default)]
pub(super) struct Query {
    sdk: OnceCell<(SdkConfig, Connector)>,
    credentials: Mutex<Option<(Credentials, SystemTime)>>,
}

fn connector() -> Connector {
    Connector::builder()
        .proxy_config(ProxyConfig::from_env())
        .tls_provider(Rustls(Ring))
        .build()
}

/// For STS and the other sources of credentials. The SDK's ready-made client for ring uses no proxy.
fn client() -> SharedHttpClient {
    http_client_fn(|settings, parts| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector
            .set_connector_settings(Some(settings.clone()))
            .set_sleep_impl(parts.sleep_impl());
        SharedHttpConnector::new(connector.tls_provider(Rustls(Ring)).build())
    })
}

fn domain(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    }
}

/// The text of the first element below `node` with this name.
pub(super) fn text<'a>(node: roxmltree::Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.descendants()
        .find(|child| child.tag_name().name() == name)?
        .text()
        .map(str::trim)
}

impl Query {
    async fn sdk(&self, region: &str) -> &(SdkConfig, Connector) {
        let load = async || {
            let from_environment =
                aws_config::environment::EnvironmentVariableRegionProvider::new();
            let region = aws_config::meta::region::RegionProviderChain::first_try(from_environment)
                .or_else(Region::new(region.to_owned()));

            (
                aws_config::defaults(BehaviorVersion::latest())
                    .http_client(client())
                    .region(region)
                    .load()
                    .await,
                connector(),
            )
        };
        self.sdk.get_or_init(load).await
    }

    pub async fn credentials(&self, region: &str) -> Result<Credentials, String> {
        let (mut kept, now) = (self.credentials.lock().await, SystemTime::now());
        if let Some((credentials, _)) = kept.as_ref().filter(|(_, until)| now < *until) {
            return Ok(credentials.clone());
        }
        let provider = self
            .sdk(region)
            .await
            .0
            .credentials_provider()
            .ok_or("AWS has no source of credentials")?;
        // The causes are left out, since they may quote what a credential process printed.
        let fresh = provider
            .provide_credentials()
            .await
            .map_err(|error| format!("there are no AWS credentials: {error}"))?;
        fresh
            .session_token()
            .into_iter()
            .for_each(secrets::register);
        let until = fresh.expiry().map_or(now + RENEW, |expiry| expiry - RENEW);
        Ok(kept.insert((fresh, until)).0.clone())
    }

    /// Gives the reply's XML.
    pub async fn call(
        &self,
        service: &Service,
        region: &str,
        action: &str,
        parameters: &Parameters,
        guard: Option<&SendGuard>,
    ) -> Result<String, Failure> {
        let began = std::time::Instant::now();
        let result = self
            .call_in_time(service, region, action, parameters, guard)
            .await;
        latencies::api_call("aws", action, &result, began.elapsed());
        result
    }

    async fn call_in_time(
        &self,
        service: &Service,
        region: &str,
        action: &str,
        parameters: &Parameters,
        guard: Option<&SendGuard>,
    ) -> Result<String, Failure> {
        let exchange = tokio::time::timeout(
            DEADLINE,
            self.exchange(service, region, action, parameters, guard),
        )
        .await;
        let (status, reply) = exchange
            .unwrap_or_else(|_| Err(format!("no answer in {}s", DEADLINE.as_secs())))
            .map_err(|why| Failure::Busy(format!("{action}: {why}")))?;
        let document = roxmltree::Document::parse(&reply).ok();
        let root = document.as_ref().map(|document| document.root_element());
        if status == 200
            && root.is_some_and(|root| root.tag_name().name() == format!("{action}Response"))
        {
            return Ok(reply);
        }
        let [code, message] =
            ["Code", "Message"].map(|name| root.and_then(|root| text(root, name)));
        let why = match code {
            Some(code) => quote(&format!(
                "{action}: {code}: {}",
                message.unwrap_or_default()
            )),
            None => format!("{action}: HTTP {status}, and the body is not an AWS reply"),
        };
        let is_busy = code.is_none_or(|code| THROTTLES.contains(&code)) || status >= 500;
        Err(if is_busy {
            Failure::Busy(why)
        } else {
            Failure::Refused(why)
        })
    }

    /// For the POST of a form, or without one, for a GET.
    pub async fn signature(
        &self,
        service: &str,
        region: &str,
        url: &str,
        form: Option<&str>,
    ) -> Result<SigningInstructions, String> {
        let identity = self.credentials(region).await?.into();
        let signing = SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name(service);
        let signing = signing
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| in_full(&error))?;
        let (method, headers) = (
            form.map_or("GET", |_| "POST"),
            form.map(|_| (CONTENT_TYPE.as_str(), FORM)),
        );
        SignableRequest::new(
            method,
            url,
            headers.into_iter(),
            SignableBody::Bytes(form.unwrap_or_default().as_bytes()),
        )
        .and_then(|signable| sign(signable, &signing.into()))
        .map(|signed| signed.into_parts().0)
        .map_err(|error| in_full(&error))
    }

    async fn exchange(
        &self,
        service: &Service,
        region: &str,
        action: &str,
        parameters: &Parameters,
        guard: Option<&SendGuard>,
    ) -> Result<(u16, String), String> {
        let (sdk, connector) = self.sdk(region).await;

        let url = (std::env::var(service.endpoint_variable)
            .ok()
            .filter(|url| !url.is_empty()))
        .or(sdk.endpoint_url().map(String::from))
        .unwrap_or_else(|| format!("https://{}.{region}.{}", service.name, domain(region)));
        let url = format!("{}/", url.trim_end_matches('/'));
        let mut body = url::form_urlencoded::Serializer::new(String::new());
        let body = body
            .append_pair("Action", action)
            .append_pair("Version", service.version)
            .extend_pairs(parameters)
            .finish();

        let signature = self
            .signature(service.name, region, &url, Some(&body))
            .await?;
        let length = body.len();
        // The action is in the body, so a head that leaves without it does nothing.
        let body = match guard {
            Some(guard) => SdkBody::from_body_1_x(guard.body(body.into())),
            None => SdkBody::from(body),
        };
        let request = hyper::Request::post(&url)
            .header(CONTENT_TYPE, FORM)
            .header(CONTENT_LENGTH, length)
            .body(body);
        let mut request = request.map_err(|error| in_full(&error))?;
        signature.apply_to_request_http1x(&mut request);

        let reply = connector
            .call(request.try_into().map_err(|error| in_full(&error))?)
            .await
            .map_err(|error| in_full(&error))?;
        let status = reply.status().as_u16();
        let body = Limited::new(reply.into_body(), REPLY_LIMIT)
            .collect()
            .await
            .map_err(|error| in_full(&*error))?;
        Ok((
            status,
            String::from_utf8_lossy(&body.to_bytes()).into_owned(),
        ))
    }
}
