//! The tokens that are good now. Each request looks whether their file has changed, so a change holds at once.

use super::Denial;
use super::token_file::{self, Hash, TokenFile};
use crate::Error;
use crate::caller::{Caller, Pass};
use crate::files::{self, Stamp};
use mesh_config::gateway::Limits;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A file that is missing, empty or broken lets nobody in. It may be half written, so what its callers have open ends
/// only after this long.
const GRACE: Duration = Duration::from_secs(1);

/// A bearer token that all clients share. Only its digest is kept, so a comparison tells nothing of it.
pub struct Token(Source);

enum Source {
    Fixed(Hash),
    OneToken(PathBuf),
    Callers(TokenFile),
}

impl Token {
    /// Takes the token as an editor saved it. `origin` says where it came from, for the error.
    pub fn new(text: &str, origin: &str) -> Result<Self, Error> {
        Ok(Self(Source::Fixed(hash_of_word(text, origin).map_err(Error)?)))
    }

    /// Whichever token the file holds at the time of a request. A pipe is read once.
    pub(crate) fn in_file(path: &Path) -> Result<Self, Error> {
        let origin = token_file_name(path);
        let text = std::fs::read_to_string(path).map_err(|error| Error(format!("{origin}: {error}")))?;
        let fixed = Self::new(&text, &origin)?;
        Ok(if path.is_file() { Self(Source::OneToken(path.to_owned())) } else { fixed })
    }
}

fn token_file_name(path: &Path) -> String {
    format!("the token file {}", path.display())
}

fn hash_of_word(text: &str, origin: &str) -> Result<Hash, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!(
            "{origin} must hold a token: one word of printable ASCII; `openssl rand -hex 32` makes one"
        ));
    }
    Ok(token_file::hash(text))
}

pub(super) struct Keyring {
    source: Source,
    /// What each caller gets a share of.
    limits: Option<Limits>,
    state: Mutex<State>,
    /// Held while the file is read.
    reader: Arc<tokio::sync::Mutex<Reader>>,
}

#[derive(Default)]
struct State {
    /// The file's, if it is sure to change with the file.
    stamp: Option<Stamp>,
    passes: HashMap<Hash, Arc<Pass>>,
    names: HashSet<String>,
    /// While there is any, nobody is let in.
    trouble: Option<(Trouble, Instant)>,
    has_dismissed: bool,
}

#[derive(Default)]
struct Reader {
    began: Option<Instant>,
    /// Of the bytes that were last read.
    digest: Option<Hash>,
}

#[derive(Clone, PartialEq, Eq)]
enum Trouble {
    /// The file is missing or empty.
    NoTokens(String),
    Broken(String),
}

#[derive(Default)]
struct Contents {
    tokens: Vec<(Hash, Option<String>)>,
    /// What is wrong with the entries that are left out.
    refused: Vec<String>,
}

impl Keyring {
    pub(super) fn of_callers(file: TokenFile, limits: Limits) -> Result<Arc<Self>, Error> {
        Self::new(Source::Callers(file), Some(limits))
    }

    pub(super) fn of_one_token(token: Token, limits: Option<Limits>) -> Result<Arc<Self>, Error> {
        Self::new(token.0, limits)
    }

    /// At the start any fault is an error, while somebody is there to read it. The first token may be added later.
    fn new(source: Source, limits: Option<Limits>) -> Result<Arc<Self>, Error> {
        let keyring = Self { source, limits, state: Mutex::default(), reader: Arc::default() };
        let contents = keyring.parse(keyring.path().map_or(Ok(Vec::new()), files::read));
        match &contents {
            Err(Trouble::Broken(problem)) => return Err(Error(problem.clone())),
            Ok(Contents { refused, .. }) if !refused.is_empty() => return Err(Error(refused[0].clone())),
            Ok(_) | Err(Trouble::NoTokens(_)) => {}
        }

        keyring.apply(contents);
        Ok(Arc::new(keyring))
    }

    fn path(&self) -> Option<&Path> {
        match &self.source {
            Source::Fixed(_) => None,
            Source::OneToken(path) => Some(path),
            Source::Callers(file) => Some(&file.path),
        }
    }

    pub(super) fn has_file(&self) -> bool {
        self.path().is_some()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.state.lock().names.contains(name)
    }

    pub(super) fn warning(&self) -> Option<String> {
        self.state.lock().trouble.as_ref().map(|(trouble, _)| trouble.to_string())
    }

    pub(super) async fn find(self: &Arc<Self>, hash: &Hash) -> Result<Option<Arc<Pass>>, Denial> {
        self.catch_up().await;

        let state = self.state.lock();
        match &state.trouble {
            None => Ok(state.passes.get(hash).cloned()),
            Some((Trouble::NoTokens(_), _)) => Ok(None),
            Some((Trouble::Broken(_), _)) => {
                Err(Denial::Unavailable("the gateway cannot read its tokens; its log tells the operator why".into()))
            }
        }
    }

    /// Catches up with the file, and says whether any caller has been dismissed since the last time.
    pub(super) async fn poll(self: &Arc<Self>) -> bool {
        self.catch_up().await;

        let mut state = self.state.lock();
        if state.trouble.as_ref().is_some_and(|(_, since)| since.elapsed() >= GRACE) {
            state.replace_passes(HashMap::new());
        }
        std::mem::take(&mut state.has_dismissed)
    }

    /// The one `stat` here is the price of "at once". The file is read on another thread.
    async fn catch_up(self: &Arc<Self>) {
        let Some(path) = self.path() else { return };
        let stamp = Some(Stamp::of(path));
        if self.state.lock().stamp == stamp {
            return;
        }

        let asked = Instant::now();
        let mut reader = self.reader.clone().lock_owned().await;
        if reader.began.is_none_or(|began| began <= asked) {
            let keyring = self.clone();
            let _ = tokio::task::spawn_blocking(move || keyring.reload(&mut reader)).await;
        }
    }

    fn reload(&self, reader: &mut Reader) {
        let Some(path) = self.path() else { return };
        let is_first = reader.began.replace(Instant::now()).is_none();
        let stamp = Some(Stamp::of(path)).filter(|stamp| stamp.is_settled());

        let read = files::read(path);
        // Any other error may pass while the file stays as it is.
        let is_final = read.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound);
        let digest = read.as_ref().ok().map(|bytes| Sha256::digest(bytes).into());
        if digest.is_none() || reader.digest != digest {
            let contents = self.parse(read);
            self.log(&contents, is_first);
            self.apply(contents);
        }

        reader.digest = digest;
        self.state.lock().stamp = stamp.filter(|_| is_final);
    }

    fn parse(&self, read: io::Result<Vec<u8>>) -> Result<Contents, Trouble> {
        let shared = |hash| Contents { tokens: vec![(hash, None)], refused: Vec::new() };
        let (name, advice) = match &self.source {
            Source::Fixed(hash) => return Ok(shared(*hash)),
            Source::OneToken(path) => (token_file_name(path), "write a token into it"),
            Source::Callers(file) => (file.path.display().to_string(), "`mesh-tools token add NAME` makes a token"),
        };

        let bytes = match read {
            Ok(bytes) if !bytes.trim_ascii().is_empty() => bytes,
            Ok(_) => return Err(Trouble::NoTokens(format!("{name} is empty; {advice}"))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Trouble::NoTokens(format!("{name} does not exist; {advice}")));
            }
            Err(error) => return Err(Trouble::Broken(format!("{name} cannot be read: {error}"))),
        };
        let Source::Callers(file) = &self.source else {
            return hash_of_word(&String::from_utf8_lossy(&bytes), &name).map(shared).map_err(Trouble::Broken);
        };

        let (_, entries) =
            token_file::parse(&bytes).map_err(|problem| Trouble::Broken(format!("{name}: {problem}")))?;
        let mut contents = Contents::default();
        for entry in entries {
            match file.reserved.check_for_token(&entry.name) {
                Ok(()) => contents.tokens.push((entry.hash, Some(entry.name))),
                Err(problem) => contents.refused.push(format!("{name}: {problem}")),
            }
        }
        Ok(contents)
    }

    fn log(&self, contents: &Result<Contents, Trouble>, is_first: bool) {
        let known = self.state.lock().trouble.as_ref().map(|(trouble, _)| trouble.clone());
        match contents {
            Ok(Contents { tokens, refused }) => {
                if let Some(problem) = refused.first() {
                    let count = refused.len();
                    tracing::warn!(target: "mesh", "{count} of the gateway's tokens let nobody in: {problem}");
                }
                if !is_first || known.is_some() {
                    tracing::info!(target: "mesh", "the gateway has read its tokens again, and has {}", tokens.len());
                }
            }
            Err(trouble) if known.as_ref() != Some(trouble) => tracing::warn!(target: "mesh", "{trouble}"),
            Err(_) => {}
        }
    }

    fn apply(&self, contents: Result<Contents, Trouble>) {
        let mut state = self.state.lock();
        let tokens = match contents {
            Ok(contents) => contents.tokens,
            Err(trouble) => {
                let since = state.trouble.take().map_or_else(Instant::now, |(_, since)| since);
                state.trouble = Some((trouble, since));
                return;
            }
        };

        state.names = tokens.iter().filter_map(|(_, name)| name.clone()).collect();
        let pass = |(hash, name)| {
            let kept = state.passes.get(&hash).filter(|pass| pass.caller.name == name).cloned();
            (hash, kept.unwrap_or_else(|| Pass::of(Caller::new(name, self.limits.as_ref()).dismissible())))
        };
        let passes = tokens.into_iter().map(pass).collect();
        state.replace_passes(passes);
        state.trouble = None;
    }
}

impl State {
    fn replace_passes(&mut self, passes: HashMap<Hash, Arc<Pass>>) {
        for (hash, old) in std::mem::replace(&mut self.passes, passes) {
            if self.passes.get(&hash).is_none_or(|new| !Arc::ptr_eq(new, &old)) {
                old.caller.dismiss();
                self.has_dismissed = true;
            }
        }
    }
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::NoTokens(cause) | Self::Broken(cause)) = self;
        write!(f, "no token lets anybody in: {cause}")
    }
}
