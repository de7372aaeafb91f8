//! An issuer's public keys, and a JWT's check against them. `jsonwebtoken` reads the token and ring does the arithmetic,
//! so that the binary has one library of cryptography.

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind, Validation, signature};
use ring::signature as scheme;
use serde_json::Value;

/// Of one issuer. Any more are ignored, so that a token without `kid` costs a bounded time.
const MOST_KEYS: usize = 64;
const RSA: [Algorithm; 6] =
    [Algorithm::RS256, Algorithm::RS384, Algorithm::RS512, Algorithm::PS256, Algorithm::PS384, Algorithm::PS512];

pub(super) struct Key {
    id: Option<String>,
    /// What the issuer's entry allows. A token has no say in that.
    algorithms: Vec<Algorithm>,
    public: DecodingKey,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    /// None of these keys has signed it. The issuer may have a newer one.
    NoKey,
    Invalid(String),
}

/// Whether a bearer token has the shape of a signed JWT.
pub(super) fn is_one(token: &str) -> bool {
    token.bytes().filter(|byte| *byte == b'.').count() == 2
}

/// The keys of a JWK Set that can check a signature here. One of another kind hides no other.
pub(super) fn read_keys(set: &Value) -> Vec<Key> {
    set["keys"].as_array().into_iter().flatten().filter_map(read_key).take(MOST_KEYS).collect()
}

fn read_key(entry: &Value) -> Option<Key> {
    let text = |name: &str| entry[name].as_str();
    let number = |name: &str| Some(text(name)?.trim_end_matches('='));
    let may_verify = entry["key_ops"].as_array().is_none_or(|operations| operations.contains(&"verify".into()));
    if !may_verify || text("use").is_some_and(|purpose| purpose != "sig") {
        return None;
    }

    let point = || DecodingKey::from_ec_components(number("x")?, number("y")?).ok();
    let (algorithms, public) = match (text("kty")?, text("crv")) {
        ("RSA", _) => (&RSA[..], DecodingKey::from_rsa_components(number("n")?, number("e")?).ok()?),
        ("EC", Some("P-256")) => (&[Algorithm::ES256][..], point()?),
        ("EC", Some("P-384")) => (&[Algorithm::ES384][..], point()?),
        ("OKP", Some("Ed25519")) => (&[Algorithm::EdDSA][..], DecodingKey::from_ed_components(number("x")?).ok()?),
        _ => return None,
    };

    let is_named = |algorithm: &Algorithm| text("alg").is_none_or(|name| name.parse().ok() == Some(*algorithm));
    let algorithms: Vec<_> = algorithms.iter().copied().filter(is_named).collect();
    (!algorithms.is_empty()).then(|| Key { id: text("kid").map(str::to_owned), algorithms, public })
}

/// The claims of a token that one of the keys has signed, and that is the issuer's. Its audience and its exact end are
/// left to the caller.
pub(super) fn verify(token: &str, keys: &[Key], issuer: &str) -> Result<Value, Rejection> {
    static RING: CryptoProvider = CryptoProvider {
        signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
        verifier_factory: |algorithm, key| Ok(Box::new(Verifier { algorithm: *algorithm, key: key.clone() })),
        key_utils: KeyUtils::new_unimplemented(),
    };
    // A program that embeds the gateway may have chosen another, which does as well.
    if CryptoProvider::try_get_default().is_none() {
        let _ = RING.install_default();
    }

    let header = jsonwebtoken::decode_header(token).ok();
    let is_public = |algorithm| !matches!(algorithm, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512);
    let Some(header) = header.filter(|header| is_public(header.alg)) else {
        return Err(Rejection::Invalid("it is no JWT that is signed with RS*, PS*, ES256, ES384 or EdDSA".into()));
    };

    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[issuer]);
    validation.set_required_spec_claims(&["exp", "iss"]);
    validation.validate_nbf = true;
    validation.validate_aud = false;

    let fits = |key: &&Key| key.algorithms.contains(&header.alg) && (header.kid.is_none() || key.id == header.kid);
    for key in keys.iter().filter(fits) {
        let why = match jsonwebtoken::decode(token, &key.public, &validation).map_err(|error| error.into_kind()) {
            Ok(token) => return Ok(token.claims),
            Err(ErrorKind::InvalidSignature) => continue,
            Err(ErrorKind::ExpiredSignature) => "it has expired".to_owned(),
            Err(ErrorKind::ImmatureSignature) => "it is not valid yet; compare the clocks".to_owned(),
            Err(ErrorKind::InvalidIssuer) => format!("its issuer is not {issuer}"),
            Err(ErrorKind::MissingRequiredClaim(claim)) => format!("it has no valid `{claim}`"),
            Err(_) => "it is malformed".to_owned(),
        };
        return Err(Rejection::Invalid(why));
    }
    Err(Rejection::NoKey)
}

struct Verifier {
    algorithm: Algorithm,
    key: DecodingKey,
}

impl JwtVerifier for Verifier {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl signature::Verifier<Vec<u8>> for Verifier {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), signature::Error> {
        let rsa = |parameters| match self.key.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                // Some issuers write a sign byte, which ring refuses.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                scheme::RsaPublicKeyComponents { n, e: &e[..] }.verify(parameters, message, signature).is_ok()
            }
            DecodingKeyKind::SecretOrDer(_) => false,
        };
        let curve = |algorithm: &'static dyn scheme::VerificationAlgorithm| {
            let point = self.key.try_get_as_bytes().unwrap_or_default();
            scheme::UnparsedPublicKey::new(algorithm, point).verify(message, signature).is_ok()
        };

        let is_valid = match self.algorithm {
            Algorithm::RS256 => rsa(&scheme::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => rsa(&scheme::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => rsa(&scheme::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => rsa(&scheme::RSA_PSS_2048_8192_SHA256),
            Algorithm::PS384 => rsa(&scheme::RSA_PSS_2048_8192_SHA384),
            Algorithm::PS512 => rsa(&scheme::RSA_PSS_2048_8192_SHA512),
            Algorithm::ES256 => curve(&scheme::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => curve(&scheme::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => curve(&scheme::ED25519),
            _ => false,
        };
        if is_valid { Ok(()) } else { Err(signature::Error::new()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use base64::Engine;
    use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
    use proptest::prelude::*;
    use scheme::KeyPair;
    use serde_json::json;

    fn signed() -> (String, Vec<Key>) {
        let pair = scheme::Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
        let keys = json!({"keys": [
            {"kty": "oct", "k": "c2VjcmV0"},
            {"kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(pair.public_key())},
        ]});

        let parts = [json!({"alg": "EdDSA"}), json!({"iss": "me", "sub": "ann", "exp": 1u64 << 40})];
        let message = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        (format!("{message}.{}", BASE64.encode(pair.sign(message.as_bytes()))), read_keys(&keys))
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_token_with_any_character_changed_is_rejected(at: prop::sample::Index, other in "[A-Za-z0-9._=-]?") {
            let (token, keys) = signed();
            prop_assert_eq!(&verify(&token, &keys, "me").unwrap()["sub"], "ann");

            let at = at.index(token.len());
            let changed = format!("{}{other}{}", &token[..at], &token[at + 1..]);
            prop_assert_eq!(verify(&changed, &keys, "me").is_ok(), changed == token);
        }
    }
}
