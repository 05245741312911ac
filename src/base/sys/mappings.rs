//! What is mapped at some of this process's addresses.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// One mapping, or several in a row.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Mapped {
    pub pages: Range<usize>,
    /// Shared memory counts as a file.
    pub has_file: bool,
}

impl Mapped {
    /// The whole mappings that hold these addresses. `None` if there is a hole, or no `/proc`.
    pub fn around(addresses: &Range<usize>) -> Option<Self> {
        Self::among(BufReader::new(File::open("/proc/self/maps").ok()?), addresses)
    }

    fn among(maps: impl BufRead, addresses: &Range<usize>) -> Option<Self> {
        let all = maps.split(b'\n').map_while(|line| Self::parse(&String::from_utf8_lossy(&line.ok()?)));
        let mut rest = all.skip_while(|mapped| mapped.pages.end <= addresses.start);
        let mut whole = rest.next().filter(|first| first.pages.start <= addresses.start)?;
        while whole.pages.end < addresses.end {
            let next = rest.next().filter(|next| next.pages.start == whole.pages.end)?;
            whole.pages.end = next.pages.end;
            whole.has_file |= next.has_file;
        }
        Some(whole)
    }

    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let pages = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let (permissions, inode) = (fields.next()?, fields.nth(2)?);
        Some(Self { pages, has_file: inode != "0" || permissions.contains('s') })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_get_the_whole_mappings_that_they_touch() {
        let maps = b"1000-3000 rw-p 00000000 00:00 0   [heap]\n\
                     3000-4000 rw-s 00000000 00:19 7   /dev/shm/a \xff name\n\
                     4000-5000 r--p 00000000 00:00 0\n\
                     8000-9000 rw-p 00000000 00:00 0\n";
        let around =
            |addresses| Mapped::among(&maps[..], &addresses).map(|found| (found.pages, found.has_file));
        assert_eq!(around(0x1800..0x3000), Some((0x1000..0x3000, false)));
        assert_eq!(around(0x2fff..0x3001), Some((0x1000..0x4000, true)));
        assert_eq!(around(0x4000..0x4001), Some((0x4000..0x5000, false)));
        assert_eq!([0x4000..0x8001, 0x7fff..0x8001, 0x8000..0x9001].map(around), [None, None, None]);
    }
}
