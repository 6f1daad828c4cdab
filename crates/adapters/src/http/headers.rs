//! Headers that users add to every request.

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::engines::ApiKey;
use crate::secrets;

#[derive(Clone, Default)]
pub struct Headers(pub(super) HeaderMap);

impl Headers {
    /// From `Name: value`. Any value may be a secret, so an error never repeats the line.
    pub fn add(&mut self, line: &str) -> Result<(), &'static str> {
        let (name, value) = line
            .split_once(':')
            .ok_or("write a header as 'Name: value'")?;
        let name =
            HeaderName::try_from(name.trim()).map_err(|_| "a header's name must be one word")?;
        // The word before it is a scheme, like Bearer.
        secrets::register(value.split_whitespace().last().unwrap_or_default());
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| "a header's value must be one line of text")?;
        value.set_sensitive(true);
        self.0.append(name, value);
        Ok(())
    }

    pub fn add_key(&mut self, key: &ApiKey) {
        self.0.append(header::AUTHORIZATION, key.header().clone());
    }

    pub fn authorizations(&self) -> usize {
        self.0.get_all(header::AUTHORIZATION).iter().count()
    }
}

impl super::Client {
    /// The same server, with one more header in each request. They are not signed.
    pub fn with_number(&self, header: &'static str, number: u32) -> Self {
        let mut headers = self.headers.0.clone();
        headers.insert(header, number.into());
        Self {
            address: self.address.clone(),
            tls: self.tls.clone(),
            headers: Headers(headers),
            signer: None,
        }
    }
}
