use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, IsCa, Issuer, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

use crate::mock::*;
use crate::sandbox::Sandbox;

fn serve(certificate: &Certificate, key: &KeyPair) -> Mock {
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "ring is the provider that the product uses")]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key)
        .unwrap();
    let mock = Mock::listen(Some(Arc::new(config)));
    mock.set(CHAT, completion("Hi"));
    mock
}

fn authority() -> (CertificateParams, KeyPair, Certificate) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let certificate = params.self_signed(&key).unwrap();
    (params, key, certificate)
}

/// The exit status and the cause.
fn probe(mock: &Mock, trusted: &Certificate) -> (i32, String) {
    let sandbox = Sandbox::new();
    sandbox.write("ca.pem", trusted.pem());
    let ran = sandbox.run(&["probe", &mock.url, "--ca-file", "ca.pem", "--json"]);
    (
        ran.code,
        ran.json()["cause"].as_str().unwrap_or_default().into(),
    )
}

#[test]
fn a_private_ca_is_trusted_and_a_bad_certificate_leaves_us_blind() {
    let (params, ca_key, ca) = authority();
    let issuer = Issuer::new(params, ca_key);
    let server_for = |name: &str| {
        let key = KeyPair::generate().unwrap();
        serve(
            &CertificateParams::new([name.to_owned()])
                .unwrap()
                .signed_by(&key, &issuer)
                .unwrap(),
            &key,
        )
    };
    assert_eq!(probe(&server_for("127.0.0.1"), &ca), (0, "".into()));
    assert_eq!(
        probe(&server_for("127.0.0.1"), &authority().2),
        (3, "certificate".into())
    );
    assert_eq!(
        probe(&server_for("another.example"), &ca),
        (3, "certificate".into())
    );
}

#[test]
fn a_self_signed_certificate_is_trusted_only_if_it_is_the_one_in_the_file() {
    let (_, key, certificate) = authority();
    let mock = serve(&certificate, &key);
    assert_eq!(
        (probe(&mock, &certificate).0, probe(&mock, &authority().2).0),
        (0, 3)
    );
}
