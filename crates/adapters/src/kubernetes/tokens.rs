//! Finds out whose a token is: from the API server, or from the token's signature.

use hyper::Method;
use jiff::Timestamp;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use super::Client;

/// Each part is empty if the token has none.
#[derive(Clone, Debug)]
pub struct Bearer {
    pub user: String,
    pub node: String,
    pub node_uid: String,
}

/// The public keys of the cluster's service-account tokens, by their ids.
#[derive(Default)]
pub struct SigningKeys(Vec<(Option<String>, DecodingKey)>);

impl SigningKeys {
    /// The bearer of a token that the cluster has signed for `audience`, and when it did. The token's pod was there
    /// then. Only a review shows whether it still is.
    pub fn verify(&self, token: &str, audience: &str) -> Option<(Bearer, Timestamp)> {
        let header = jsonwebtoken::decode_header(token).ok()?;
        let algorithm = [Algorithm::RS256, Algorithm::ES256]
            .into_iter()
            .find(|known| *known == header.alg)?;
        let (_, key) = self.0.iter().find(|(id, _)| *id == header.kid)?;
        let mut validation = Validation::new(algorithm);
        validation.set_audience(&[audience]);
        validation.set_required_spec_claims(&["exp", "aud", "sub"]);
        let claims = jsonwebtoken::decode::<Value>(token, key, &validation)
            .ok()?
            .claims;
        let text = |value: &Value| value.as_str().map(String::from);
        let node = &claims["kubernetes.io"]["node"];
        let bearer = Bearer {
            user: text(&claims["sub"])?,
            node: text(&node["name"])?,
            node_uid: text(&node["uid"])?,
        };
        Some((
            bearer,
            Timestamp::from_second(claims["iat"].as_i64()?).ok()?,
        ))
    }
}

impl Client {
    /// Every service account may read these.
    pub async fn signing_keys(&self) -> Result<SigningKeys, String> {
        let set: JwkSet = self.call(Method::GET, "/openid/v1/jwks", None).await?;
        let usable = set
            .keys
            .iter()
            .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(key).ok()?)));
        Ok(SigningKeys(usable.collect()))
    }

    /// `None` for a token that is not valid, or is not for `audience`.
    pub async fn review(&self, token: &str, audience: &str) -> Result<Option<Bearer>, String> {
        let review = json!({"spec": {"token": token, "audiences": [audience]}});
        let path = "/apis/authentication.k8s.io/v1/tokenreviews";
        let reply: Value = self
            .call(Method::POST, path, Some(("application/json", &review)))
            .await?;
        let (status, text) = (&reply["status"], |value: &Value| {
            value.as_str().unwrap_or_default().to_owned()
        });
        // An authenticator that knows nothing of audiences says yes without naming ours.
        let is_ours = status["audiences"]
            .as_array()
            .is_some_and(|all| all.iter().any(|listed| listed == audience));
        let extra = |key: &str| {
            text(&status["user"]["extra"][format!("authentication.kubernetes.io/{key}")][0])
        };
        Ok(
            (status["authenticated"] == true && is_ours).then(|| Bearer {
                user: text(&status["user"]["username"]),
                node: extra("node-name"),
                node_uid: extra("node-uid"),
            }),
        )
    }
}
