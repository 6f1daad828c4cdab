//! An agent's calls to the service.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::header::HeaderValue;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::Instant;

use super::{Answered, Calls, LONGEST_WAIT, ReportMessage, ReportReply, route};
use crate::http::{Address, Call, Client, Trust};
use crate::{files, secrets};

const DEADLINE: Duration = Duration::from_secs(30);
const TOKEN_LIMIT: u64 = 16 << 10;

pub struct Link {
    address: Address,
    ca_file: Option<PathBuf>,
    token_file: PathBuf,
    node: String,
}

pub fn read_token(path: &Path) -> Result<String, String> {
    let token = files::read_text(path, TOKEN_LIMIT)?.trim().to_owned();
    if token.len() < 16 || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!(
            "{}: the token must be one word of at least 16 ASCII characters",
            path.display()
        ));
    }
    Ok(token)
}

impl Link {
    /// It makes no call, and reads the files to see that it can.
    pub fn new(
        address: Address,
        ca_file: Option<PathBuf>,
        token_file: PathBuf,
        node: String,
    ) -> Result<Self, String> {
        let link = Self {
            address,
            ca_file,
            token_file,
            node,
        };
        link.equip()?;
        Ok(link)
    }

    /// The files are read for each call, since a kubelet renews them.
    fn equip(&self) -> Result<(Client, String), String> {
        let client = Client::new(
            self.address.clone(),
            &mut Trust::default(),
            self.ca_file.as_deref(),
        )?;
        Ok((client, read_token(&self.token_file)?))
    }

    async fn post<T: DeserializeOwned>(
        &self,
        what: &str,
        body: &impl Serialize,
        wait: Duration,
    ) -> Result<T, String> {
        let (client, token) = self.equip()?;
        let mut bearer =
            HeaderValue::try_from(format!("Bearer {token}")).map_err(|error| error.to_string())?;
        bearer.set_sensitive(true);
        let call = Call {
            path: &route(&self.node, what),
            json: serde_json::to_string(body).ok(),
            authorization: Some(&bearer),
            deadline: Instant::now() + DEADLINE + wait,
        };
        let reply = client
            .fetch(call)
            .await
            .map_err(|failure| failure.to_string())?;
        if reply.is_ok() {
            return serde_json::from_slice(&reply.body)
                .map_err(|_| "the reply is not a wattchdog service's".into());
        }
        let body: serde_json::Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let why = body["error"]
            .as_str()
            .unwrap_or("this may not be a wattchdog service")
            .replace(&token, "[secret]");
        Err(format!("status {}: {}", reply.status, secrets::quote(&why)))
    }

    pub async fn tell(&self, told: &ReportMessage) -> Result<ReportReply, String> {
        self.post("news", told, Duration::ZERO).await
    }

    pub async fn wait(&self) -> Result<Calls, String> {
        self.post("wait", &serde_json::Map::new(), LONGEST_WAIT)
            .await
    }

    pub async fn answer(&self, answered: &Answered) -> Result<(), String> {
        self.post::<IgnoredAny>("answer", answered, Duration::ZERO)
            .await
            .map(drop)
    }
}
