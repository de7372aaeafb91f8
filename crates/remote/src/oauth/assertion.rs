//! The signed JWT by which a client with a private key proves itself (RFC 7523).

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use mesh_config::remote::Pem;
use oauth2::CsrfToken;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use std::time::SystemTime;

/// In seconds.
const LIFETIME: u64 = 300;

pub(super) enum SigningKey {
    P256(Box<EcdsaKeyPair>),
    Rsa(Box<RsaKeyPair>),
}

impl SigningKey {
    pub(super) fn read(pem: &Pem) -> Result<Self, String> {
        let rsa = |key: Result<RsaKeyPair, _>| key.ok().map(|key| Self::Rsa(key.into()));
        let key = match crate::tls::private_key("oauth.private_key", pem)? {
            PrivateKeyDer::Pkcs1(der) => rsa(RsaKeyPair::from_der(der.secret_pkcs1_der())),
            PrivateKeyDer::Pkcs8(der) => {
                let der = der.secret_pkcs8_der();
                match EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der, &SystemRandom::new()) {
                    Ok(key) => Some(Self::P256(key.into())),
                    Err(_) => rsa(RsaKeyPair::from_pkcs8(der)),
                }
            }
            _ => None,
        };
        key.ok_or_else(|| {
            let path = pem.0.display();
            format!(
                "oauth.private_key: {path} must hold an RSA key, or a P-256 key in PKCS #8 (as `openssl pkey` writes)"
            )
        })
    }

    pub(super) fn assertion(&self, client_id: &str, issuer: &str) -> Result<String, String> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let header = json!({"typ": "JWT", "alg": if let Self::P256(_) = self { "ES256" } else { "RS256" }});
        let claims = json!({
            "iss": client_id,
            "sub": client_id,
            "aud": issuer,
            "iat": now,
            "exp": now + LIFETIME,
            "jti": CsrfToken::new_random().into_secret(),
        });

        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.sign(signed.as_bytes()).map_err(|_| "oauth.private_key cannot sign")?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, ring::error::Unspecified> {
        let random = SystemRandom::new();
        match self {
            Self::P256(key) => Ok(key.sign(&random, message)?.as_ref().to_vec()),
            Self::Rsa(key) => {
                let mut signature = vec![0; key.public().modulus_len()];
                key.sign(&RSA_PKCS1_SHA256, &random, message, &mut signature)?;
                Ok(signature)
            }
        }
    }
}
