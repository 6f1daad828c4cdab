//! A listener's certificate, which is read again as it is renewed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{NamedGroup, ServerConfig};
use tokio_rustls::TlsAcceptor;
use wattchdog_adapters::{files, http};

const FILE_LIMIT: u64 = 1 << 20;
const READ_EVERY: Duration = Duration::from_secs(10);

pub struct Tls {
    files: [PathBuf; 2],
    acceptor: TlsAcceptor,
    read: Instant,
}

fn load(certificate: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let not_pem =
        |path: &Path, what: &str| format!("{}: this holds no {what} as PEM", path.display());
    let chain = files::read_text(certificate, FILE_LIMIT)?;
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| not_pem(certificate, "certificate"))?;
    let secret = PrivateKeyDer::from_pem_slice(files::read_text(key, FILE_LIMIT)?.as_bytes());
    let secret = secret.map_err(|_| not_pem(key, "private key"))?;
    // Given the choice, rustls insists on P-384, at several times the cost and a second round trip.
    let mut crypto = http::crypto();
    crypto
        .kx_groups
        .retain(|group| group.name() != NamedGroup::secp384r1);
    let mut config = ServerConfig::builder_with_provider(crypto.into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|error| format!("{} and {}: {error}", certificate.display(), key.display()))?;
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

impl Tls {
    pub fn new(certificate: PathBuf, key: PathBuf) -> Result<Self, String> {
        Ok(Self {
            acceptor: load(&certificate, &key)?,
            files: [certificate, key],
            read: Instant::now(),
        })
    }

    /// The last good pair serves while the files are half renewed.
    pub(crate) fn acceptor(&mut self) -> TlsAcceptor {
        if self.read.elapsed() > READ_EVERY {
            self.read = Instant::now();
            self.acceptor =
                load(&self.files[0], &self.files[1]).unwrap_or_else(|_| self.acceptor.clone());
        }
        self.acceptor.clone()
    }
}
