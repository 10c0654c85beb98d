//! libpq's `sslmode`s, on rustls.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use leasehold_api::Error;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::errors::invalid;
use crate::settings::{Server, Trust};

/// Reads certificates from disk, so it blocks.
pub(crate) fn connector(server: &Server) -> Result<MakeRustlsConnect, Error> {
    // Named outright: the process's default provider may be missing, and asking for it then panics.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let provider = Arc::new(crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| unusable("TLS", error))?;
    let any_host = |roots| Arc::new(AnyHost { roots, algorithms });
    let builder = match &server.trust {
        Trust::Host(file) => builder.with_root_certificates(roots(file.as_deref())?),
        Trust::Chain(file) => {
            builder.dangerous().with_custom_certificate_verifier(any_host(Some(roots(Some(file))?)))
        }
        Trust::Nothing => builder.dangerous().with_custom_certificate_verifier(any_host(None)),
    };
    let mut config = match &server.identity {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => {
            let key =
                PrivateKeyDer::from_pem_file(key).map_err(|error| unusable("sslkey", error))?;
            let config = builder.with_client_auth_cert(certificates("sslcert", chain)?, key);
            config.map_err(|error| unusable("sslcert", error))?
        }
    };
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(MakeRustlsConnect::new(config))
}

fn roots(file: Option<&Path>) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file {
        Some(file) => certificates("sslrootcert", file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(unusable("sslrootcert", "it holds no certificate of an authority"));
    }
    Ok(roots)
}

fn certificates(option: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    certificates.map_err(|error| unusable(option, error))
}

fn unusable(option: &str, cause: impl Display) -> Error {
    invalid(format!("{option} cannot be used: {cause}"))
}

/// The modes below `verify-full`: the host's name is not checked, nor without roots is the chain.
#[derive(Debug)]
struct AnyHost {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyHost {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
