//! Finds out which [`Release`] is on disk, and copies its program and its script. This happens before a launch, since
//! afterwards they may be gone.

use super::imports::{Search, read_script};
use super::release::{Contents, Link, Original, Part, Release, Role};
use super::resolved::Resolved;
use super::{copies, paths};
use mesh_config::{CodeArgument, ModuleConfig, Watch, is_interpreter};
use mesh_process::{FileAccess, FileError};
use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) struct Survey<'a> {
    /// Where the module's copies are.
    pub(super) folder: &'a Path,
    /// Releases whose files need not be read again.
    pub(super) known: &'a [Arc<Release>],
    pub(super) files: &'a FileAccess,
}

impl Survey<'_> {
    pub(super) fn release(&self, config: &Arc<ModuleConfig>, resolved: &Resolved) -> Result<Release, FileError> {
        let mut parts = Vec::new();
        if let Some(program) = resolved.program().filter(|program| !is_interpreter(program)) {
            parts.push(self.copied_part(Role::Program, program)?);
        }
        if let Some(script) = resolved.invocation().script() {
            parts.push(self.copied_part(Role::Script, &script)?);
        }

        let copied: Vec<_> = parts.iter().filter_map(|part| fs::metadata(&part.path).ok()).collect();
        let watched = if let Watch::Paths(paths) = &config.watch { paths.as_slice() } else { &[] };
        let scripts = self.scripts(&parts)?;
        let mut imports = self.imports(resolved, &scripts)?;
        imports.retain(|path| !watched.contains(path));

        for path in watched {
            parts.extend(self.other_part(Role::Watched, path, &copied)?);
        }
        for path in &imports {
            parts.extend(self.other_part(Role::Imported, path, &copied)?);
        }

        let links = links(resolved, &parts, &scripts);
        Ok(Release::new(config, parts, links))
    }

    fn copied_part(&self, role: Role, path: &Path) -> Result<Part, FileError> {
        let contents = Contents::list(role, path, &[], self.files)?;
        let stamp = contents.stamp();
        let real = path.canonicalize().ok();

        let known = self.known_parts(role, path, &stamp).find(|part| !part.lacks_copy());
        let is_in_place = |part: &&Part| part.original.as_ref().map(|original| &original.path) == real.as_ref();
        if let Some(part) = known.filter(is_in_place).filter(|part| self.folder.join(&part.digest).exists()) {
            return Ok(part.clone());
        }

        let mut part =
            Part { role, path: path.to_owned(), except: Vec::new(), stamp, digest: String::new(), original: None };
        let (Some(real), [(_, file)], true) = (real, contents.files.as_slice(), path.is_file()) else {
            return Ok(part);
        };

        let copy = copies::keep(path, file.size(), &part.stamp, self.folder, self.files)?;
        part.digest = match &copy {
            Ok(digest) => digest.clone(),
            Err(_) => contents.digest(self.files)?,
        };
        part.original = Some(Original {
            path: real,
            mode: file.mode(),
            user: file.uid(),
            group: file.gid(),
            not_copied: copy.err().map(|error| format!("it could not be copied to {}: {error}", self.folder.display())),
        });
        Ok(part)
    }

    /// `None` if the path is only another name for one of the `copied` files.
    fn other_part(&self, role: Role, path: &Path, copied: &[Metadata]) -> Result<Option<Part>, FileError> {
        let mut contents = Contents::list(role, path, &[], self.files)?;
        let is_copied =
            |file: &Metadata| copied.iter().any(|copy| (copy.dev(), copy.ino()) == (file.dev(), file.ino()));
        let left_out: Vec<_> = contents.files.extract_if(.., |(_, file)| is_copied(file)).collect();
        if left_out.iter().any(|(file, _)| file == path) {
            return Ok(None);
        }

        let except = left_out.iter().map(|(file, _)| contents.name_of(file).to_owned()).collect();
        let stamp = contents.stamp();
        let digest = match self.known_parts(role, path, &stamp).next() {
            Some(known) => known.digest.clone(),
            None => contents.digest(self.files)?,
        };
        Ok(Some(Part { role, path: path.to_owned(), except, stamp, digest, original: None }))
    }

    fn known_parts(&self, role: Role, path: &Path, stamp: &str) -> impl Iterator<Item = &Part> {
        let parts = self.known.iter().flat_map(|release| &release.parts);
        parts.filter(move |part| part.role == role && part.path == path && part.stamp == stamp)
    }

    /// Those of the copied parts that are text, each by its real path.
    fn scripts(&self, copied: &[Part]) -> Result<Vec<(PathBuf, String)>, FileError> {
        let mut scripts = Vec::new();
        for original in copied.iter().filter_map(|part| part.original.as_ref()) {
            if let Some(text) = read_script(&original.path, self.files)? {
                scripts.push((original.path.clone(), text));
            }
        }
        Ok(scripts)
    }

    fn imports(&self, resolved: &Resolved, scripts: &[(PathBuf, String)]) -> Result<BTreeSet<PathBuf>, FileError> {
        let invocation = resolved.invocation();
        self.files.stat(&invocation.cwd)?;
        let Ok(cwd) = invocation.cwd.canonicalize() else { return Ok(BTreeSet::new()) };
        let own_folder = self.folder.canonicalize().unwrap_or_default();
        let search = Search { cwd: &cwd, own_folder: &own_folder, files: self.files };

        let mut imports = BTreeSet::new();
        for (path, text) in scripts {
            imports.extend(search.of_script(path, text)?);
        }
        if let Some(CodeArgument::PythonModule(index)) = invocation.code_argument() {
            imports.extend(search.of_module(&invocation.args[index].to_string_lossy())?);
        }
        Ok(imports)
    }
}

fn links(resolved: &Resolved, parts: &[Part], scripts: &[(PathBuf, String)]) -> Vec<Link> {
    let mut named = Vec::from_iter(resolved.program().map(Path::to_owned));
    paths::rewrite(&mut resolved.invocation().clone(), &mut |path| {
        named.push(path.to_owned());
        None
    });

    // An interpreter's own link, such as `python3`, is the system's business.
    let mut ends = vec![resolved.invocation().cwd.as_path()];
    ends.extend(resolved.program().and_then(Path::parent));
    ends.extend(parts.iter().filter(|part| part.role != Role::Imported).map(|part| part.path.as_path()));

    // A path sorts before all that is under it.
    let steps: BTreeSet<_> = ends.into_iter().flat_map(Path::ancestors).filter(|step| step.is_symlink()).collect();

    // The working folder is pointed past a link, and relative paths with it.
    let cwd = &resolved.invocation().cwd;
    let words =
        scripts.iter().flat_map(|(_, text)| text.split(|c: char| c.is_whitespace() || "'\"`;()=:!".contains(c)));
    let in_script: Vec<_> = words.filter(|word| word.contains('/')).map(Path::new).collect();
    let leads_through =
        |word: &Path, link: &Path| cwd.join(word).starts_with(link) && (word.is_absolute() || !cwd.starts_with(link));

    let link = |path: &Path| {
        let is_in_script = in_script.iter().any(|word| leads_through(word, path));
        let is_named = named.iter().any(|named| named.starts_with(path));
        Some(Link { path: path.to_owned(), target: path.canonicalize().ok()?, is_named, is_in_script })
    };
    steps.into_iter().filter_map(link).collect()
}
