use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::files;

const CA_FILE_LIMIT: u64 = 4 << 20;

/// Loads each set of authorities once, and only if some URL needs it.
#[derive(Default)]
pub struct Trust(HashMap<Option<PathBuf>, TlsConnector>);

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is small and is what the store uses"
)]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    use rustls::crypto::ring::{default_provider, kx_group};
    // ring's own first choice is P-384, which makes a handshake several times as costly.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    rustls::crypto::CryptoProvider {
        kx_groups,
        ..default_provider()
    }
}

impl Trust {
    /// Trusts `ca_file` alone if there is one, and otherwise what the system trusts.
    pub(super) fn connector(&mut self, ca_file: Option<&Path>) -> Result<TlsConnector, String> {
        let key = ca_file.map(Path::to_owned);
        if let Some(connector) = self.0.get(&key) {
            return Ok(connector.clone());
        }
        let mut roots = RootCertStore::empty();
        let pinned = match ca_file {
            Some(path) => read_certificates(path, &mut roots)?,
            None => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                Vec::new()
            }
        };
        let provider = Arc::new(crypto());
        let usual =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().map_err(
                |_| "this host trusts no certificate authority; install ca-certificates, or pass --ca-file",
            )?;
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { usual, pinned }))
            .with_no_client_auth();
        Ok(self.0.entry(key).or_insert(Arc::new(config).into()).clone())
    }
}

fn read_certificates(
    path: &Path,
    roots: &mut RootCertStore,
) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = files::read_text(path, CA_FILE_LIMIT)?;
    let unreadable = || {
        format!(
            "{}: this is not a file of PEM certificates (-----BEGIN CERTIFICATE-----)",
            path.display()
        )
    };
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| unreadable())?;
    match roots.add_parsable_certificates(certificates.iter().cloned()) {
        (0, _) => Err(unreadable()),
        _ => Ok(certificates),
    }
}

/// Also accepts a server whose very certificate is in the user's file. `openssl req -x509` marks a
/// self-signed certificate as an authority, which the usual rules refuse to see on a server.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    pinned: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.iter().any(|pinned| pinned == server) {
            return Ok(ServerCertVerified::assertion());
        }
        self.usual
            .verify_server_cert(server, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, server, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, server, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
