//! Asks the API server whose a token is.

use hyper::Method;
use serde_json::{Value, json};

use super::Client;

/// Each part is empty if the token has none.
#[derive(Clone, Debug)]
pub struct Bearer {
    pub user: String,
    pub node: String,
    pub node_uid: String,
}

impl Client {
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
