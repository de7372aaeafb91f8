//! Keeps a long-running process's resident memory to what it goes on using.

#![allow(unsafe_code)]

/// Unmaps this program's own code and constants; whatever is needed again comes back from the page cache. Call it once
/// start-up is over: parsing flags and files touches megabytes that a daemon never runs again.
pub fn shed_startup_pages() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    for (start, end) in clean_segments(&maps, (shed_startup_pages as fn()) as usize) {
        // SAFETY: these are mappings of the executable that nothing has written to, so they read the same afterwards.
        unsafe { libc::madvise(start as *mut libc::c_void, end - start, libc::MADV_DONTNEED) };
    }
}

/// The mapping that holds `code`, and the start of the same file if that is read-only and lies just before it. Later
/// read-only mappings are left alone: the loader has written addresses into one of them.
fn clean_segments(maps: &str, code: usize) -> Vec<(usize, usize)> {
    let parse = |line| {
        let [range, rights, offset, _, inode] = *str::split_whitespace(line).collect::<Vec<_>>().first_chunk()?;
        let (start, end) = range.split_once('-')?;
        let hex = |text| usize::from_str_radix(text, 16).ok();
        Some(((hex(start)?, hex(end)?), rights, hex(offset)?, inode))
    };
    let all: Vec<_> = maps.lines().filter_map(parse).collect();
    let holds_code = all
        .iter()
        .find(|((start, end), rights, _, inode)| (*start..*end).contains(&code) && *rights == "r-xp" && *inode != "0");
    let Some(&(text, .., file)) = holds_code else { return Vec::new() };
    let head = all
        .iter()
        .find(|((_, end), rights, offset, inode)| (*end, *rights, *offset, *inode) == (text.0, "r--p", 0, file));
    head.map(|(range, ..)| *range).into_iter().chain([text]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_never_written_is_shed() {
        let maps = "1000-2000 r--p 0000 fe:00 7 /bin/a b\n2000-5000 r-xp 1000 fe:00 7 /bin/a b\n\
                    5000-6000 r--p 4000 fe:00 7 /bin/a b\n6000-7000 rw-p 5000 fe:00 7 /bin/a b\n8000-9000 r-xp 0 00:00 0\n";
        assert_eq!(clean_segments(maps, 0x3000), [(0x1000, 0x2000), (0x2000, 0x5000)]);
        assert_eq!([clean_segments(maps, 0x8000), clean_segments(maps, 0x5000)], [[], []]);
    }
}
