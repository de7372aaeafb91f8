//! Who is calling: a name from the subject, or one that a delegate vouches for in its headers.

use crate::error::ErrorKind;
use crate::header;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use std::borrow::Cow;
use std::sync::Arc;

/// The caller of every subject without `as.<caller>.`.
pub const ANONYMOUS: &str = "anonymous";
/// Stands in a caller's place for the node's own calls. No caller can have this name.
#[doc(hidden)]
pub const NODE_CALLER: &str = "_node";
/// Another name that no caller can have.
const NO_CALLER: &str = "_nobody";
/// How a name's dots are written in a subject.
pub(crate) const DOT: &str = "%2E";

const LONGEST_NAME: usize = 128;
const LONGEST_SESSION: usize = 128;
const LONGEST_GROUPS: usize = 32 * 1024;

/// Whether `text` can name a caller. Such a name is safe in a path.
pub fn is_caller_name(text: &str) -> bool {
    text.len() <= LONGEST_NAME
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.@+-".contains(&byte))
}

/// Why `text` cannot name a caller.
#[doc(hidden)]
pub fn not_a_caller_name(text: &str) -> String {
    format!(
        "{:?} cannot name a caller: that takes a letter or digit, and then up to 127 of those or _ . @ + -",
        format!("{text:.140}")
    )
}

/// Whether a launch has failed over a path that has the caller's name in it. Then the `error` has the name too, and
/// `error_for` another name is another.
#[doc(hidden)]
pub fn is_caused_by_name(caller: &str, error: &str, error_for: impl FnOnce(&str) -> Option<String>) -> bool {
    error.contains(caller) && error_for(NO_CALLER).as_deref() != Some(error)
}

/// Whether `text` can be the value of [`header::SESSION`].
#[doc(hidden)]
pub fn is_session_id(text: &str) -> bool {
    (1..=LONGEST_SESSION).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// The inbox prefix of a caller's role. No other role may subscribe to it.
#[doc(hidden)]
pub fn caller_inbox(caller: &str) -> String {
    format!("_INBOX_as.{}", caller.replace('.', DOT))
}

/// The value of [`header::GROUPS`].
#[doc(hidden)]
pub fn encode_groups(groups: &[String]) -> String {
    let encoded: Vec<_> = groups.iter().map(|group| utf8_percent_encode(group, NON_ALPHANUMERIC).to_string()).collect();
    encoded.join(",")
}

fn decode_groups(text: &str) -> Option<Vec<String>> {
    let groups = text.split(',').map(str::trim).filter(|group| !group.is_empty());
    groups.map(|group| percent_decode_str(group).decode_utf8().ok().map(String::from)).collect()
}

/// A name has one spelling in a subject, so that permissions which name it cannot be passed by another.
fn decode_name(token: &str) -> Option<Cow<'_, str>> {
    let name = if token.contains('%') { Cow::Owned(token.replace(DOT, ".")) } else { Cow::Borrowed(token) };
    is_caller_name(&name).then_some(name)
}

/// Where a request comes from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[doc(hidden)]
pub enum Origin {
    /// The node itself, as for a reaction.
    #[default]
    Node,
    /// Somebody with no name, no delegate and no session. This costs a call nothing.
    Anonymous,
    Caller(Arc<Identity>),
}

/// All that is known of a caller.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Identity {
    /// May be [`ANONYMOUS`].
    pub name: String,
    /// Those that its delegate has sent. The configuration may add more.
    pub groups: Vec<String>,
    /// The delegate that speaks for it.
    pub via: Option<String>,
    pub session: Option<String>,
}

/// The headers of a request that say who it is from.
#[derive(Debug, Default, Clone, Copy)]
#[doc(hidden)]
pub struct Claims<'a> {
    pub caller: Option<&'a str>,
    pub groups: Option<&'a str>,
    pub session: Option<&'a str>,
}

/// A request that is refused for what it says of its caller.
#[derive(Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct FalseClaim {
    /// Whom the subject names.
    pub origin: Origin,
    pub kind: ErrorKind,
    pub message: String,
}

impl<'a> Claims<'a> {
    /// Picks them out of a request's headers.
    pub fn read(headers: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut claims = Self::default();
        for (name, value) in headers {
            if name.eq_ignore_ascii_case(header::CALLER) {
                claims.caller = Some(value);
            } else if name.eq_ignore_ascii_case(header::GROUPS) {
                claims.groups = Some(value);
            } else if name.eq_ignore_ascii_case(header::SESSION) {
                claims.session = Some(value);
            }
        }
        claims
    }
}

impl Origin {
    /// A caller that speaks for itself.
    pub fn named(name: &str) -> Self {
        Self::Caller(Arc::new(Identity { name: name.to_owned(), ..Identity::default() }))
    }

    /// `token` follows `as.` in the request's subject. Only a delegate is believed when it names somebody else.
    pub fn identify(
        token: Option<&str>,
        claims: Claims<'_>,
        is_delegate: impl Fn(&str) -> bool,
    ) -> Result<Self, FalseClaim> {
        if token.is_none() && claims.caller.is_none() && claims.groups.is_none() && claims.session.is_none() {
            return Ok(Self::Anonymous);
        }

        let token = token.unwrap_or(ANONYMOUS);
        let Some(speaker) = decode_name(token) else {
            let message = format!("{}; in a subject its dots are {DOT}", not_a_caller_name(token));
            return Err(FalseClaim { origin: Self::Anonymous, kind: ErrorKind::BadRequest, message });
        };
        let refuse = |kind, message| Err(FalseClaim { origin: Self::named(&speaker), kind, message });

        let speaks_for_others = is_delegate(&speaker);
        if !speaks_for_others && (claims.caller.is_some() || claims.groups.is_some()) {
            let (caller, groups) = (header::CALLER, header::GROUPS);
            return refuse(
                ErrorKind::Forbidden,
                format!("{speaker} is no delegate, and may not send {caller} or {groups}"),
            );
        }
        if claims.session.is_some_and(|session| !is_session_id(session)) {
            let message = format!("{} must be 1 to {LONGEST_SESSION} printable ASCII characters", header::SESSION);
            return refuse(ErrorKind::BadRequest, message);
        }

        let session = claims.session.map(str::to_owned);
        if !speaks_for_others {
            return Ok(Self::Caller(Arc::new(Identity { name: speaker.into_owned(), session, ..Identity::default() })));
        }

        let name = claims.caller.unwrap_or(ANONYMOUS);
        if !is_caller_name(name) {
            return refuse(ErrorKind::BadRequest, format!("{}: {}", header::CALLER, not_a_caller_name(name)));
        }
        if is_delegate(name) {
            return refuse(ErrorKind::Forbidden, format!("nobody may speak for the delegate {name}"));
        }

        let groups = claims.groups.filter(|_| name != ANONYMOUS).unwrap_or_default();
        let Some(groups) = Some(groups).filter(|groups| groups.len() <= LONGEST_GROUPS).and_then(decode_groups) else {
            let message = format!("{} must be percent-encoded UTF-8 of at most {LONGEST_GROUPS} bytes", header::GROUPS);
            return refuse(ErrorKind::BadRequest, message);
        };
        Ok(Self::Caller(Arc::new(Identity { name: name.to_owned(), groups, via: Some(speaker.into_owned()), session })))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Node => NODE_CALLER,
            Self::Anonymous => ANONYMOUS,
            Self::Caller(identity) => &identity.name,
        }
    }

    /// Whether it is a caller other than [`ANONYMOUS`].
    pub fn is_named(&self) -> bool {
        self.identity().is_some_and(|identity| identity.name != ANONYMOUS)
    }

    /// Those that its delegate has sent.
    pub fn groups(&self) -> &[String] {
        self.identity().map_or(&[], |identity| &identity.groups)
    }

    pub fn via(&self) -> Option<&str> {
        self.identity()?.via.as_deref()
    }

    pub fn session(&self) -> Option<&str> {
        self.identity()?.session.as_deref()
    }

    /// The name in the subject that it came by, unless that is [`ANONYMOUS`].
    pub fn speaker(&self) -> Option<&str> {
        self.via().or_else(|| self.is_named().then(|| self.name()))
    }

    fn identity(&self) -> Option<&Identity> {
        match self {
            Self::Caller(identity) => Some(identity),
            Self::Node | Self::Anonymous => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Route, Subjects};
    use proptest::prelude::*;

    fn identify(token: Option<&str>, caller: Option<&str>, groups: Option<&str>) -> Result<Origin, FalseClaim> {
        Origin::identify(token, Claims { caller, groups, session: None }, |name| name == "gateway")
    }

    #[test]
    fn only_a_delegate_speaks_for_others() {
        let origin = identify(Some("gateway"), Some("ann"), Some("ops, a%2Cb")).unwrap();
        assert_eq!((origin.name(), origin.via()), ("ann", Some("gateway")));
        assert_eq!(origin.groups(), ["ops", "a,b"]);

        let nobody = identify(Some("gateway"), None, Some("ops")).unwrap();
        assert_eq!((nobody.name(), nobody.groups()), (ANONYMOUS, &[][..]));

        for (token, caller, groups) in [
            (Some("bob"), Some("ann"), None),
            (Some("bob"), None, Some("ops")),
            (None, Some("ann"), None),
            (Some("gateway"), Some("gateway"), None),
        ] {
            let refusal = identify(token, caller, groups).unwrap_err();
            assert_eq!((refusal.kind, refusal.origin.name()), (ErrorKind::Forbidden, token.unwrap_or(ANONYMOUS)));
        }
    }

    #[test]
    fn a_name_has_one_spelling() {
        assert_eq!(identify(Some("a%2Eb"), None, None).unwrap().name(), "a.b");
        for token in ["a%2eb", "%61nn", "_node", "%2E%2E", "a%2Fb", "é"] {
            assert_eq!(identify(Some(token), None, None).unwrap_err().kind, ErrorKind::BadRequest, "{token}");
        }
        for name in ["", "../ann", "_node", "a b"] {
            assert_eq!(identify(Some("gateway"), Some(name), None).unwrap_err().kind, ErrorKind::BadRequest);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_comes_back_from_its_subject(name in "[A-Za-z0-9][A-Za-z0-9_.@+-]{0,127}", at_node: bool) {
            let mesh = Subjects::new("mesh");
            let own = mesh.of_caller(&name);
            let subject = if at_node { own.of_node("n") } else { own }.tool("shop", "quote");

            let origin = Origin::identify(mesh.caller_token(&subject), Claims::default(), |_| false).unwrap();
            prop_assert_eq!(origin.name(), name);
            prop_assert_eq!(Route::parse(&mesh, &subject), Some(Route::Tool { module: "shop", tool: "quote".into() }));
        }

        #[test]
        fn groups_come_back_from_their_header(groups in prop::collection::vec(".{1,12}", 0..5)) {
            let origin = identify(Some("gateway"), Some("ann"), Some(&encode_groups(&groups))).unwrap();
            prop_assert_eq!(origin.groups(), groups);
        }

        #[test]
        fn whatever_is_believed_is_a_name(token in "[a%2Ee./_]{0,8}|gateway", caller in prop::option::of(".{0,8}")) {
            if let Ok(origin) = identify(Some(&token), caller.as_deref(), None) {
                prop_assert!(is_caller_name(origin.name()));
                prop_assert!(caller.is_none() || token == "gateway");
            }
        }
    }
}
