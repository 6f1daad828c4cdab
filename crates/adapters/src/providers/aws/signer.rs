//! Signs requests to Amazon Managed Service for Prometheus.

use hyper::HeaderMap;

use super::query::Query;

pub struct Signer {
    region: String,
    query: Query,
}

impl Signer {
    pub fn new(region: String) -> Self {
        Self {
            region,
            query: Query::default(),
        }
    }

    pub(crate) async fn headers_to_get(&self, url: &str) -> Result<HeaderMap, String> {
        let mut request = hyper::Request::new(());
        self.query
            .signature("aps", &self.region, url, None)
            .await?
            .apply_to_request_http1x(&mut request);
        Ok(request.into_parts().0.headers)
    }
}
