//! Whose token it is, and which node that may speak for.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use wattchdog_adapters::agent::read_token;
use wattchdog_adapters::kubernetes::{Bearer, Client, SigningKeys};
use wattchdog_adapters::{host, secrets};
use wattchdog_control::gate::Uid;

use crate::error::ApiError;

/// A token is for us alone, so one that an agent shows us is worth nothing at the API server.
const AUDIENCE: &str = "wattchdog";
/// So long may the token of a pod that has been deleted still pass.
const TRUSTED_FOR: Duration = Duration::from_secs(300);
const REVIEWS_AT_ONCE: usize = 64;

type Hash = [u8; 32];

pub(super) struct Speaker {
    pub node: String,
    pub uid: Option<Uid>,
}

pub struct ServiceAccount {
    client: Client,
    user: String,
    /// Each with the time until which it is trusted.
    known: Mutex<HashMap<Hash, (Bearer, Instant)>>,
    reviews: Semaphore,
    /// With the time at which they were read.
    keys: tokio::sync::Mutex<Option<(SigningKeys, Instant)>>,
}

pub struct Auth {
    shared: Option<Hash>,
    account: Option<ServiceAccount>,
}

/// Digests are compared, so the time that takes says nothing of a token.
fn hash(token: &str) -> Hash {
    Sha256::digest(token).into()
}

impl ServiceAccount {
    pub fn new(client: Client, namespace: &str, name: &str) -> Self {
        let user = format!("system:serviceaccount:{namespace}:{name}");
        Self {
            client,
            user,
            known: Mutex::default(),
            reviews: Semaphore::new(REVIEWS_AT_ONCE),
            keys: Default::default(),
        }
    }

    async fn bearer(&self, token: &str) -> Result<Option<Bearer>, ApiError> {
        let key = hash(token);
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let is_trusted = |(_, until): &&(Bearer, Instant)| Instant::now() < *until;
        if let Some((bearer, _)) = known().get(&key).filter(is_trusted) {
            return Ok(Some(bearer.clone()));
        }
        let found = match Box::pin(self.in_a_rush(token)).await {
            Some(found) => Some(found),
            None => Box::pin(self.review(token)).await?,
        };
        // Any pod may ask for a token with our audience.
        let Some((bearer, trusted_for)) = found.filter(|(bearer, _)| bearer.user == self.user)
        else {
            return Ok(None);
        };
        let mut known = known();
        if known.len() == known.capacity() {
            known.retain(|_, entry| is_trusted(&&*entry));
        }
        known.insert(key, (bearer.clone(), Instant::now() + trusted_for));
        Ok(Some(bearer))
    }

    /// Gives the bearer, and for how long the token is trusted.
    async fn review(&self, token: &str) -> Result<Option<(Bearer, Duration)>, ApiError> {
        let _turn = self.reviews.acquire().await;
        let bearer = self.client.review(token, AUDIENCE).await;
        let bearer =
            bearer.map_err(|why| ApiError::unavailable("the token cannot be checked", why))?;
        Ok(bearer.map(|bearer| (bearer, TRUSTED_FOR)))
    }

    /// When a fleet starts at once, the reviews queue up and its tokens are new. A new token's signature shows what a
    /// review would have shown when it was made, so it is trusted for what is left of `TRUSTED_FOR` since then.
    async fn in_a_rush(&self, token: &str) -> Option<(Bearer, Duration)> {
        if self.reviews.available_permits() > 0 {
            return None;
        }
        let mut keys = self.keys.lock().await;
        if keys
            .as_ref()
            .is_none_or(|(_, read)| read.elapsed() >= TRUSTED_FOR)
        {
            // Without them, every token is reviewed.
            *keys = Some((
                self.client.signing_keys().await.unwrap_or_default(),
                Instant::now(),
            ));
        }
        let (bearer, issued) = keys.as_ref()?.0.verify(token, AUDIENCE)?;
        let age = host::now().wall.duration_since(issued).unsigned_abs();
        Some((bearer, TRUSTED_FOR.checked_sub(age)?))
    }
}

impl Auth {
    pub fn new(token_file: Option<&Path>) -> Result<Self, String> {
        let token = token_file.map(read_token).transpose()?;
        Ok(Self {
            shared: token
                .inspect(|token| secrets::register(token))
                .as_deref()
                .map(hash),
            account: None,
        })
    }

    pub fn with(self, account: Option<ServiceAccount>) -> Self {
        Self { account, ..self }
    }

    pub(super) async fn speaker(
        &self,
        headers: &HeaderMap,
        node: String,
    ) -> Result<Speaker, ApiError> {
        let token = crate::dashboard::bearer(headers);
        let bearer = match (token.as_deref(), &self.account) {
            (Some(token), _) if Some(hash(token)) == self.shared => {
                return Ok(Speaker { node, uid: None });
            }
            (Some(token), Some(account)) if token.split('.').count() == 3 => {
                account.bearer(token).await?
            }
            _ => None,
        };
        let forbidden = |why: String| Err(ApiError::Forbidden(why));
        match bearer {
            None => Err(ApiError::Unauthorized("this is no agent's token".into())),
            Some(bearer) if bearer.node.is_empty() => {
                forbidden("this token is not bound to a pod on a node".into())
            }
            Some(bearer) if bearer.node != node => forbidden(format!(
                "this token speaks for {}, and not for {node}",
                bearer.node
            )),
            Some(Bearer { node_uid, .. }) => Ok(Speaker {
                node,
                uid: (!node_uid.is_empty()).then(|| node_uid.as_str().into()),
            }),
        }
    }
}
