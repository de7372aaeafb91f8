//! Tells when files have been replaced and have settled.
//!
//! One thread serves the whole process, so that a file system that hangs stops no call. What counts is the files'
//! stamp; events only say when to look, and whether a writer still has a file open.

use crate::files::{self, Stamp};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::{fd::OwnedFd, unix::ffi::OsStrExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

/// How long files must lie still after an event.
const SETTLE: Duration = Duration::from_millis(300);
/// How often every stamp is taken, for changes that raise no event, and how long those must then lie still.
const POLL: Duration = Duration::from_secs(2);
const SETTLE_UNSEEN: Duration = Duration::from_millis(600);
/// How long a file that is open for writing, or has vanished, is waited for.
const PATIENCE: Duration = Duration::from_secs(30);
/// Events are read in bursts, since a busy neighbour in the same folder raises many.
const BURST: Duration = Duration::from_millis(20);

type Listener = dyn Fn() + Send + Sync;
/// An entry of a watched folder.
type Entry = (i32, OsString);

struct Watcher {
    /// Without it, polling still works.
    inotify: Option<OwnedFd>,
    targets: Mutex<BTreeMap<Vec<PathBuf>, Arc<Target>>>,
}

struct Target {
    paths: Vec<PathBuf>,
    listeners: Mutex<Vec<Weak<Listener>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// As last told, and how many of the paths existed then.
    told: (Stamp, usize),
    /// A stamp that differs, when it was first seen.
    seen: Option<(Stamp, Instant)>,
    look_at: Option<Instant>,
    after_event: bool,
    entries: HashSet<Entry>,
    whole_folders: HashSet<i32>,
    being_written: HashSet<Entry>,
}

static WATCHER: LazyLock<Watcher> = LazyLock::new(|| {
    let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
    if let Err(error) = &inotify {
        tracing::warn!(target: "mesh", "no file events ({error}); watched files are only polled");
    }
    if let Err(error) = std::thread::Builder::new().name("watch".into()).spawn(|| WATCHER.run()) {
        tracing::error!(target: "mesh", "files cannot be watched: {error}");
    }
    Watcher { inotify: inotify.ok(), targets: Mutex::default() }
});

/// Watches until it is dropped.
pub struct Watch {
    paths: Vec<PathBuf>,
    _listener: Arc<Listener>,
}

impl Watch {
    /// What it watches.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }
}

/// Calls `changed`, on another thread, each time that the files or folders at these absolute paths have changed
/// from now on and come to rest.
pub fn watch(paths: Vec<PathBuf>, changed: impl Fn() + Send + Sync + 'static) -> Watch {
    let listener: Arc<Listener> = Arc::new(changed);
    let mut targets = WATCHER.targets.lock();
    let target = targets.entry(paths.clone()).or_insert_with(|| {
        let mut state = State::default();
        state.arm(&paths, WATCHER.inotify.as_ref());
        state.told = (files::stamp(&paths), existing(&paths));
        Arc::new(Target { paths: paths.clone(), listeners: Mutex::default(), state: Mutex::new(state) })
    });
    target.listeners.lock().push(Arc::downgrade(&listener));
    Watch { paths, _listener: listener }
}

fn existing(paths: &[PathBuf]) -> usize {
    paths.iter().filter(|path| path.exists()).count()
}

impl Watcher {
    fn run(&self) {
        let (mut poll_at, mut wake_at) = (Instant::now() + POLL, Instant::now());
        let mut watched = HashSet::new();
        loop {
            let events = self.events(wake_at.saturating_duration_since(Instant::now()));
            let now = Instant::now();
            let polling = poll_at <= now;
            if polling {
                poll_at = now + POLL;
                self.forget_unheard(&mut watched);
            }
            let targets: Vec<_> = self.targets.lock().values().cloned().collect();
            wake_at = poll_at;
            for target in targets {
                let mut state = target.state.lock();
                events.iter().for_each(|(entry, flags)| state.hear(entry, *flags, now));
                if state.look_at.map_or(polling, |at| at <= now)
                    && state.look(&target.paths, self.inotify.as_ref(), now)
                {
                    target.listeners.lock().iter().filter_map(Weak::upgrade).for_each(|changed| changed());
                }
                wake_at = wake_at.min(state.look_at.unwrap_or(poll_at));
            }
        }
    }

    /// The last thing that happened to each entry, once something has or `wait` is over.
    fn events(&self, wait: Duration) -> HashMap<Entry, ReadFlags> {
        let mut events = HashMap::new();
        let Some(inotify) = &self.inotify else {
            std::thread::sleep(wait);
            return events;
        };
        if rustix::event::poll(&mut [PollFd::new(inotify, PollFlags::IN)], Timespec::try_from(wait).ok().as_ref())
            == Ok(1)
        {
            std::thread::sleep(BURST);
            let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = reader.next() {
                let name = OsStr::from_bytes(event.file_name().map_or(&[], |name| name.to_bytes()));
                let flags = events.entry((event.wd(), name.to_owned())).or_insert(event.events());
                if !event.events().contains(ReadFlags::ATTRIB) {
                    *flags = event.events();
                }
            }
        }
        events
    }

    /// Drops the targets that nobody listens to, and the kernel's watches that no target needs.
    fn forget_unheard(&self, watched: &mut HashSet<i32>) {
        let mut needed = HashSet::new();
        let mut targets = self.targets.lock();
        targets.retain(|_, target| {
            let (mut listeners, state) = (target.listeners.lock(), target.state.lock());
            listeners.retain(|listener| listener.strong_count() > 0);
            let folders = state.entries.iter().map(|(folder, _)| folder).chain(&state.whole_folders);
            if listeners.is_empty() {
                watched.extend(folders)
            } else {
                needed.extend(folders)
            }
            !listeners.is_empty()
        });
        for folder in watched.difference(&needed) {
            // It fails if the folder is gone, and the watch with it.
            let _ = self.inotify.as_ref().map(|inotify| inotify::remove_watch(inotify, *folder));
        }
        *watched = needed;
    }
}

impl State {
    fn hear(&mut self, entry: &Entry, flags: ReadFlags, now: Instant) {
        let in_folder = self.whole_folders.contains(&entry.0);
        if self.entries.contains(entry) || (in_folder && !files::is_ignored(&entry.1)) {
            (self.look_at, self.after_event) = (Some(now + SETTLE), true);
            if flags.contains(ReadFlags::MODIFY) {
                self.being_written.insert(entry.clone());
            } else if !flags.contains(ReadFlags::ATTRIB) {
                self.being_written.remove(entry);
            }
        } else if in_folder && self.look_at.is_none() {
            // Files that count may be links through one that does not, as with `..data` in a Kubernetes volume.
            (self.look_at, self.after_event) = (Some(now + SETTLE), true);
        }
    }

    /// Whether there is a change to tell.
    fn look(&mut self, paths: &[PathBuf], inotify: Option<&OwnedFd>, now: Instant) -> bool {
        let after_event = std::mem::take(&mut self.after_event);
        let stamp = files::stamp(paths);
        self.look_at = None;
        if after_event || stamp != self.told.0 {
            self.arm(paths, inotify);
        }
        if stamp == self.told.0 {
            self.seen = None;
            self.being_written.clear();
            return false;
        }
        let still_since = self.seen.filter(|(seen, _)| *seen == stamp).map(|(_, since)| since);
        let since = still_since.unwrap_or(now);
        let unfinished = !self.being_written.is_empty() || existing(paths) < self.told.1;
        if (still_since.is_none() && !after_event) || (unfinished && now < since + PATIENCE) {
            (self.seen, self.look_at) = (Some((stamp, since)), Some(now + SETTLE_UNSEEN));
            return false;
        }
        (self.told, self.seen) = ((stamp, existing(paths)), None);
        self.being_written.clear();
        true
    }

    /// Asks for events on every name that leads to the paths, through any links, and on the folders among them.
    fn arm(&mut self, paths: &[PathBuf], inotify: Option<&OwnedFd>) {
        let Some(inotify) = inotify else { return };
        let naming = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MASK_ADD;
        let writing = naming | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let entry = |step: PathBuf| {
            let folder = inotify::add_watch(inotify, step.parent()?, if step.is_dir() { naming } else { writing });
            Some((folder.ok()?, step.file_name()?.to_owned()))
        };
        self.entries = paths.iter().flat_map(|path| steps_to(path, 0)).filter_map(entry).collect();
        let folders = files::walk(paths).into_iter().filter(|(_, metadata)| metadata.is_dir());
        self.whole_folders =
            folders.filter_map(|(folder, _)| inotify::add_watch(inotify, folder, writing).ok()).collect();
    }
}

/// The path, its ancestors, and the same for wherever any of them links to.
fn steps_to(path: &Path, links: usize) -> Vec<PathBuf> {
    let mut steps: Vec<_> = path.ancestors().map(Path::to_owned).collect();
    let link = |step: &Path| Some(step.parent()?.join(step.read_link().ok()?).join(path.strip_prefix(step).ok()?));
    // The link nearest the root is followed first, as the kernel does, and 40 is the kernel's limit too.
    if let Some(target) = steps.iter().rev().find_map(|step| link(step)).filter(|_| links < 40) {
        steps.extend(steps_to(&target.components().collect::<PathBuf>(), links + 1));
    }
    steps
}
