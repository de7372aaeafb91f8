//! Keeps a long-running process's resident memory to what it goes on using.

#![allow(unsafe_code)]

use std::ops::Range;

/// At a page fault Linux also maps the neighbours of the page, hundreds of kilobytes of them if the file was written
/// lately. It stops at the end of a mapping, so the program is cut into mappings of this size.
const PIECE: usize = 16 * 1024;

/// Unmaps this program's own code and constants; whatever is needed again comes back from the page cache. Call it once
/// start-up is over: parsing flags and files touches megabytes that a daemon never runs again.
pub fn shed_startup_pages() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let Some(clean) = clean_range(&maps, (shed_startup_pages as fn()) as usize) else { return };

    // Neighbours that differ in any flag stay apart. This one changes nothing else, since no core dump holds code.
    for start in (clean.start + PIECE..clean.end).step_by(2 * PIECE) {
        // SAFETY: it changes no memory.
        unsafe { libc::madvise(start as *mut libc::c_void, PIECE.min(clean.end - start), libc::MADV_DONTDUMP) };
    }

    // SAFETY: these are mappings of the executable that nothing has written to, so they read the same afterwards.
    unsafe { libc::madvise(clean.start as *mut libc::c_void, clean.len(), libc::MADV_DONTNEED) };
}

/// One line of `/proc/self/maps`.
struct Mapping<'a> {
    addresses: Range<usize>,
    rights: &'a str,
    offset: usize,
    inode: &'a str,
}

fn parse(line: &str) -> Option<Mapping<'_>> {
    let [addresses, rights, offset, _, inode] = *line.split_whitespace().collect::<Vec<_>>().first_chunk()?;
    let (start, end) = addresses.split_once('-')?;
    let hex = |text| usize::from_str_radix(text, 16).ok();
    Some(Mapping { addresses: hex(start)?..hex(end)?, rights, offset: hex(offset)?, inode })
}

/// The mapping that holds `code`, and the start of the same file if that is read-only and lies just before it. Later
/// read-only mappings are left alone: the loader has written addresses into one of them.
fn clean_range(maps: &str, code: usize) -> Option<Range<usize>> {
    let all: Vec<_> = maps.lines().filter_map(parse).collect();
    let text = all.iter().find(|mapping| mapping.addresses.contains(&code))?;
    if text.rights != "r-xp" || text.inode == "0" {
        return None;
    }

    let before = all.iter().find(|mapping| mapping.addresses.end == text.addresses.start);
    let head = before.filter(|head| head.rights == "r--p" && head.offset == 0 && head.inode == text.inode);
    Some(head.unwrap_or(text).addresses.start..text.addresses.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_never_written_is_shed() {
        let maps = "1000-2000 r--p 0000 fe:00 7 /bin/a b\n2000-5000 r-xp 1000 fe:00 7 /bin/a b\n\
                    5000-6000 r--p 4000 fe:00 7 /bin/a b\n6000-7000 rw-p 5000 fe:00 7 /bin/a b\n8000-9000 r-xp 0 00:00 0\n";
        assert_eq!(clean_range(maps, 0x3000), Some(0x1000..0x5000));
        assert_eq!([clean_range(maps, 0x8000), clean_range(maps, 0x5000)], [None, None]);
    }
}
