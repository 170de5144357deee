//! Reading text as people save it, and writing files whole.

use std::borrow::Cow;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Linux follows this many symbolic links in a row before it reports a loop.
const MOST_LINKS: usize = 40;
/// Ends the name of a file that is not yet whole.
const TEMPORARY: &str = ".partial";

/// Decodes UTF-8, or whichever Unicode encoding a byte order mark names.
pub fn decode_text(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let message = format!("it is not valid {} text; save it as UTF-8", encoding.name());
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    Ok(text)
}

/// Reads a file, and decodes it with [`decode_text`].
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(Error::io("open", path))?;
    Ok(decode_text(&bytes).map_err(Error::io("read", path))?.into_owned())
}

/// Writes a file so that a reader, a crash or a full disk leaves either all of the old contents or
/// all of the new. A file that exists keeps its permissions, and a symbolic link stays a link.
///
/// A pipe or a device, such as `/dev/stdout`, cannot be replaced, so it is simply written to.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || match replaceable_file(path)? {
        Some(file) => replace(&file, bytes),
        None => File::options().append(true).open(path)?.write_all(bytes),
    };
    write().map_err(Error::io("write", path))
}

/// Whether a file is one that [`write_atomically`] was writing when its process was killed.
pub fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().ends_with(TEMPORARY.as_bytes()))
}

/// The regular file that writing to `path` replaces or creates, with symbolic links followed.
/// `None` if `path` names anything else, or stands for an open file descriptor.
pub fn replaceable_file(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Ok(None);
    }
    for _ in 0..MOST_LINKS {
        let folder = path.parent().unwrap_or(&path).canonicalize()?;
        if folder.starts_with("/proc") || folder.starts_with("/dev/fd") {
            return Ok(None);
        }
        match path.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(Some(path)),
        }
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

/// Writes a temporary file beside `file`, and renames it. On failure, the temporary file is deleted.
fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    // A rename would ignore that the old file is read-only, so opening it has to find that out.
    let old = match File::options().append(true).open(file) {
        Ok(old) => Some(old.metadata()?),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let permissions = old.as_ref().map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let mut temporary = tempfile::Builder::new()
        .prefix(".edsgm-")
        .suffix(TEMPORARY)
        .permissions(permissions)
        .tempfile_in(file.parent().unwrap_or(file))?;
    if let Some(old) = old {
        // Only root may set the owner, and some file systems have neither owners nor permissions.
        // The permissions are set again because creating the file applied the umask to them.
        fchown(&temporary, None, Some(old.gid())).ok();
        fchown(&temporary, Some(old.uid()), None).ok();
        temporary.as_file().set_permissions(old.permissions()).ok();
    }
    temporary.as_file_mut().write_all(bytes)?;
    temporary.as_file().sync_all()?;
    temporary.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn text_that_does_not_decode_is_an_error() {
        assert_eq!(decode_text(b"\xef\xbb\xbfcaf\xc3\xa9").unwrap(), "café");
        assert_eq!(decode_text(b"\xff\xfe\xe9\0").unwrap(), "é");
        assert!(decode_text(b"caf\xe9").unwrap_err().to_string().contains("not valid UTF-8"));
        assert!(decode_text(b"\xff\xfe\0\xd8").unwrap_err().to_string().contains("UTF-16LE"));
    }

    #[test]
    fn a_replaced_file_keeps_its_permissions_and_its_links() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("labels.json");
        let link = folder.path().join("link.json");
        symlink("labels.json", &link).unwrap();
        write_atomically(&link, b"old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o626)).unwrap();
        write_atomically(&link, b"new").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o626);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn a_failed_write_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        write_atomically(&folder.path().join("not-a-folder/"), b"new").unwrap_err();
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_file_descriptor_is_written_to_and_not_replaced() {
        let mut redirected = tempfile::NamedTempFile::new().unwrap();
        redirected.write_all(b"first, ").unwrap();
        let descriptor = format!("/dev/fd/{}", redirected.as_raw_fd());
        write_atomically(Path::new(&descriptor), b"second").unwrap();
        assert_eq!(fs::read(redirected.path()).unwrap(), b"first, second");
    }
}
