use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::printable;

const MAX_FILE_MIB: u64 = 256;
const EXCERPT_CHARS_EACH_SIDE: usize = 60;

/// The text of a file, with the name by which errors refer to it.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    /// Text that is already in memory.
    pub fn new(name: &str, text: &str) -> Self {
        Self::from_bytes(name, text.as_bytes())
    }

    /// Reads UTF-8, or what a byte-order mark names. Other bytes become U+FFFD.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::read_up_to(path, MAX_FILE_MIB)
    }

    /// The same, with another limit on the size.
    pub fn read_up_to(path: &Path, max_mib: u64) -> Result<Self, FileError> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| {
            bytes.reserve_exact(file.metadata()?.len().min(max_mib << 20) as usize + 1);
            file.take((max_mib << 20) + 1).read_to_end(&mut bytes)
        });
        Self::from_file(path, read.map(|_| bytes), max_mib, "the file")
    }

    /// The same, through gzip if the name ends in `.gz`. A small file may then hold much, so that has a limit too.
    #[cfg(feature = "gzip")]
    pub fn read_unpacked(path: &Path, max_mib: u64) -> Result<Self, FileError> {
        const MAX_UNPACKED_MIB: u64 = 1024;
        if !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gz")) {
            return Self::read_up_to(path, max_mib);
        }
        let (max_mib, mut bytes) = (max_mib.min(MAX_UNPACKED_MIB), Vec::new());
        let read = File::open(path).and_then(|file| {
            flate2::read::MultiGzDecoder::new(file).take((max_mib << 20) + 1).read_to_end(&mut bytes)
        });
        Self::from_file(path, read.map(|_| bytes), max_mib, "the file's gzip content")
    }

    fn from_file(
        path: &Path,
        read: io::Result<Vec<u8>>,
        max_mib: u64,
        what: &str,
    ) -> Result<Self, FileError> {
        let name = path.display().to_string();
        let bytes = read.map_err(|error| FileError::whole(&name, format!("cannot read {what}: {error}")))?;
        if bytes.len() as u64 > max_mib << 20 {
            return Err(FileError::whole(&name, format!("{what} is above the limit of {max_mib} MiB")));
        }
        let source = Self::from_bytes(&name, &bytes);
        match source.text.find('\0') {
            Some(offset) => {
                Err(source
                    .error_at(offset, "this is not text; if the file is compressed, decompress it first"))
            }
            None => Ok(source),
        }
    }

    /// Bytes that are already in memory, decoded as those of a file.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Self {
        Self { name: name.to_owned(), text: encoding_rs::UTF_8.decode(bytes).0.into_owned() }
    }

    /// The decoded text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// An error about the file as a whole.
    pub fn error(&self, cause: impl Display) -> FileError {
        FileError::whole(&self.name, cause.to_string())
    }

    /// An error that points at a byte of the text.
    pub fn error_at(&self, offset: usize, cause: impl Display) -> FileError {
        let (before, after) = self.text.split_at(self.text.floor_char_boundary(offset));
        let left = before.rsplit(['\r', '\n']).next().unwrap_or_default();
        let right = after.split(['\r', '\n']).next().unwrap_or_default();
        let column = left.chars().count();
        let skipped = column.saturating_sub(EXCERPT_CHARS_EACH_SIDE);
        let excerpt: String =
            left.chars().skip(skipped).chain(right.chars().take(EXCERPT_CHARS_EACH_SIDE)).collect();
        let place = Place {
            line: before.matches('\n').count().max(before.matches('\r').count()) + 1,
            column: column + 1,
            excerpt: printable(&excerpt, usize::MAX),
            caret: column - skipped,
        };
        FileError { place: Some(Box::new(place)), ..self.error(cause) }
    }

    /// An error that points at a byte of `inner`, which is the YAML string under `key` that begins at `start`.
    pub fn error_inside(
        &self,
        key: &str,
        start: usize,
        inner: &str,
        offset: usize,
        cause: impl Display,
    ) -> FileError {
        let (before, after) = inner.split_at(inner.floor_char_boundary(offset));
        let (line, rest) = (before.matches('\n').count(), after.lines().next().unwrap_or_default());
        // A block string starts at its first line of text, and keeps its lines but for their indentation.
        let skipped = inner.lines().take_while(|line| line.trim().is_empty()).count();
        let mut lines = self.text.get(start..).unwrap_or_default().split_inclusive('\n');
        let passed: usize = lines.by_ref().take(line.saturating_sub(skipped)).map(str::len).sum();
        let left = lines.next().and_then(|line| line.trim_end().strip_suffix(rest.trim_end()));
        match left.filter(|_| !rest.trim().is_empty()) {
            Some(left) => self.error_at(start + passed + left.len(), cause),
            None => self.error_at(start, format!("in line {} of `{key}`: {cause}", line + 1)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Place {
    line: usize,
    column: usize,
    excerpt: String,
    caret: usize,
}

/// A file that cannot be used. Its text form has the file, line, key, value and cause.
#[derive(Clone, PartialEq, Eq)]
pub struct FileError {
    file: String,
    cause: String,
    place: Option<Box<Place>>,
}

impl FileError {
    fn whole(file: &str, cause: String) -> Self {
        Self { file: printable(file, usize::MAX), cause: printable(&cause, 2000), place: None }
    }

    /// The line at fault, from 1, unless the whole file is.
    pub fn line(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.line)
    }
}

impl Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, cause, place } = self;
        let Some(Place { line, column, excerpt, caret }) = place.as_deref() else {
            return write!(f, "{file}: {cause}");
        };
        write!(f, "{file}:{line}:{column}: {cause}\n  | {excerpt}\n  | {:caret$}^", "")
    }
}

// `main` and `unwrap` print the debug form, and a person should be able to read it.
impl fmt::Debug for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for FileError {}
