//! The commands `retry` and `drop`, each about one dead letter.
//!
//! A command only names its letter. The node reads the event from the stream, so no sender can choose a reaction's
//! arguments or its `_meta`.

use crate::events::dead_letters::{Data, DeadLetters, Letter};
use crate::events::stored::StoreError;
use crate::module::BusModule;
use crate::node::Node;
use crate::routes::reaction;
use crate::routes::role::Role;
use mesh_config::Reaction;
use mesh_protocol::ErrorKind;
use mesh_protocol::control::{ControlRequest, LetterOutcome};
use mesh_supervisor::FailureKind;
use parking_lot::Mutex;
use std::collections::BTreeSet;

/// The numbers of the letters that commands are working on. There are no more than commands under way.
static TAKEN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

/// Why the tool did not run and the letter stays. The sender knows which node says so.
#[derive(Debug, thiserror::Error)]
pub(super) enum LetterError {
    #[error(r#"the body must be like {{"module": "audit", "sequence": 7}}"#)]
    NoSequence,
    #[error("it has no `stream` under [events]")]
    NoStream,
    #[error("another command is working on this letter")]
    Taken,
    #[error("the letter number {0} of its stream is of another module or event")]
    OtherLetter(u64),
    #[error("it does not serve the letter's module")]
    NoModule,
    #[error("{module} no longer has the reaction that called {tool}: it was removed, or its event or tool has changed")]
    NoReaction { module: String, tool: String },
    #[error("it does not hold the exclusive seat of {0}")]
    StandsBy(String),
    #[error("its copy of {0} is starting, stopping, failed or unhealthy")]
    Unready(String),
    #[error("the event's data was too large to keep in the letter")]
    TooLarge,
    #[error("the event's data may have been too large to keep in the letter, and the event has left the stream")]
    DataUnknown,
    #[error("{0}")]
    NotRun(mesh_supervisor::Failure),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl LetterError {
    pub(super) fn kind(&self) -> ErrorKind {
        match self {
            Self::NoSequence | Self::OtherLetter(_) => ErrorKind::BadRequest,
            Self::Taken => ErrorKind::Busy,
            Self::NoModule | Self::NoReaction { .. } => ErrorKind::UnknownTool,
            Self::TooLarge | Self::DataUnknown => ErrorKind::TooLarge,
            Self::NotRun(failure) => failure.kind_on_bus(),
            Self::Store(StoreError::Refused(_)) => ErrorKind::Forbidden,
            Self::NoStream | Self::StandsBy(_) | Self::Unready(_) | Self::Store(_) => ErrorKind::Unavailable,
        }
    }
}

/// Calls the tool of the one reaction that failed. Nothing is published, so nobody else sees the event again.
pub(super) async fn retry(node: &Node, request: &ControlRequest) -> Result<LetterOutcome, LetterError> {
    let module = node.module(&request.module).ok_or(LetterError::NoModule)?;
    let letters = letters_of(node)?;
    let _claim = Claim::take(request.sequence)?;
    let Some(letter) = open(&letters, request).await? else { return Ok(LetterOutcome::Gone) };

    match letters.data_of(&letter).await? {
        Data::Kept => {}
        Data::TooLarge => return Err(LetterError::TooLarge),
        Data::Unknown => return Err(LetterError::DataUnknown),
    }
    let on = working_reaction(&module, &letter)?;

    let call = reaction::call_for(&module, &on, &letter.record.event, Some(&letter.headers), &letter.data);
    let failure = match module.supervisor.ask(call).await {
        Ok(_) => return Ok(remove_handled(&letters, request.sequence, &letter).await),
        Err(failure) if matches!(failure.kind, FailureKind::Busy | FailureKind::Unavailable) => {
            return Err(LetterError::NotRun(failure));
        }
        Err(failure) => failure,
    };

    log(&letter, &format!("failed again: {failure}"));
    let error = match letters.replace(request.sequence, letter, &failure.message).await {
        Ok(()) => failure.message,
        Err(error) => format!("{failure} (the letter may keep its old cause: {error})"),
    };
    Ok(LetterOutcome::Failed { error })
}

/// Any node with the stream can do this, so that the letters of a module that is gone can be dropped too.
pub(super) async fn discard(node: &Node, request: &ControlRequest) -> Result<LetterOutcome, LetterError> {
    let letters = letters_of(node)?;
    let _claim = Claim::take(request.sequence)?;
    let Some(letter) = open(&letters, request).await? else { return Ok(LetterOutcome::Gone) };

    letters.remove(request.sequence).await?;
    log(&letter, "was dropped");
    Ok(LetterOutcome::Dropped)
}

fn letters_of(node: &Node) -> Result<DeadLetters<'_>, LetterError> {
    Ok(DeadLetters { streams: node.streams().ok_or(LetterError::NoStream)?, bus: &node.bus })
}

/// `None` if the letter is gone.
async fn open(letters: &DeadLetters<'_>, request: &ControlRequest) -> Result<Option<Letter>, LetterError> {
    let Some(letter) = letters.get(request.sequence).await? else { return Ok(None) };
    if letter.record.module != request.module || request.id.as_ref().is_some_and(|id| *id != letter.id()) {
        return Err(LetterError::OtherLetter(request.sequence));
    }

    // A node that died while it replaced a letter has left the old one, which would show again once this one is gone.
    if let Some(replaced) = letter.record.replaces {
        letters.remove(replaced).await?;
    }
    Ok(Some(letter))
}

/// The reaction that made the letter, if this copy of the module would take its events now.
fn working_reaction(module: &BusModule, letter: &Letter) -> Result<Reaction, LetterError> {
    let name = module.name();
    let config = module.config();
    let Some(on) = config.on.iter().find(|on| reaction::name(name, on) == letter.reaction) else {
        return Err(LetterError::NoReaction { module: name.to_owned(), tool: letter.record.tool.clone() });
    };

    if module.is_stopping() || !module.works() {
        return Err(LetterError::Unready(name.to_owned()));
    }
    if Role::for_reaction(module, on) != Role::Works {
        return Err(LetterError::StandsBy(on.tool.clone()));
    }
    Ok(on.clone())
}

async fn remove_handled(letters: &DeadLetters<'_>, sequence: u64, letter: &Letter) -> LetterOutcome {
    log(letter, "was handled on a retry");
    match letters.remove(sequence).await {
        Ok(()) => LetterOutcome::Handled,
        Err(error) => LetterOutcome::Stays {
            error: format!("the tool succeeded, but the node cannot remove the letter: {error}"),
        },
    }
}

fn log(letter: &Letter, what: &str) {
    let (module, event, id) = (letter.record.module.as_str(), &letter.record.event, letter.id());
    tracing::info!(target: "mesh", module, "its dead letter of {event:?} with the id {:?} {what}", format!("{id:.255}"));
}

/// Keeps this node's other commands off a letter until it is dropped.
struct Claim(u64);

impl Claim {
    fn take(sequence: u64) -> Result<Self, LetterError> {
        if sequence == 0 {
            return Err(LetterError::NoSequence);
        }
        if !TAKEN.lock().insert(sequence) {
            return Err(LetterError::Taken);
        }
        Ok(Self(sequence))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        TAKEN.lock().remove(&self.0);
    }
}
