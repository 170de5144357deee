//! What a CUDA build needs of its machine, and what to install where that is missing.

use crate::{Error, Result};

pub struct Requirements {
    /// As CUDA writes versions: 13000 is 13.0.
    pub toolkit: u32,
    /// The `CUDA_COMPUTE_CAP` of the build, such as `90`.
    pub capability: Option<&'static str>,
}

impl Requirements {
    /// Kernels are compiled by the driver, so it must be as new as the toolkit.
    pub fn check_driver(&self, driver: u32) -> Result<()> {
        let [needed, found] = [self.toolkit, driver]
            .map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
        if driver == 0 {
            return Err(Error::Device(format!(
                "no NVIDIA driver was found; install one for CUDA {needed}, and in a container also the NVIDIA Container Toolkit"
            )));
        }
        if driver < self.toolkit {
            return Err(Error::Device(format!(
                "the NVIDIA driver supports CUDA {found} and this build needs {needed}; install a driver for CUDA {needed} (580 or newer for 13.0), or rebuild with the CUDA {found} toolkit"
            )));
        }
        Ok(())
    }

    /// From 9.0 on, candle builds for one architecture's own instructions (such as `sm_90a`), which
    /// no other runs. From 12.1 on it builds for a family, whose later members run the same.
    pub fn check_capability(&self, (major, minor): (i32, i32)) -> Result<()> {
        let digits = self.capability.unwrap_or_default().chars().filter(char::is_ascii_digit);
        let needed: i32 = String::from_iter(digits).parse().unwrap_or(0);
        let newest = match needed {
            ..90 => i32::MAX,
            90..=120 => needed,
            _ => needed / 10 * 10 + 9,
        };
        if (needed.max(80)..=newest).contains(&(10 * major + minor)) {
            return Ok(());
        }
        let remedy = if major >= 8 {
            format!("rebuild with CUDA_COMPUTE_CAP={major}{minor}")
        } else {
            "use a GPU of 8.0 or more".to_owned()
        };
        Err(Error::Device(format!(
            "this GPU has compute capability {major}.{minor}, and this build is for {}.{}; {remedy}",
            needed / 10,
            needed % 10
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_driver_or_gpu_is_told_what_to_install() {
        let needed = Requirements { toolkit: 13000, capability: Some("90") };
        assert!(needed.check_driver(13010).is_ok() && needed.check_capability((9, 0)).is_ok());
        let portable = Requirements { capability: Some("80"), ..needed };
        assert!(portable.check_capability((12, 0)).is_ok());
        for (result, advice) in [
            (needed.check_driver(0), "install one for CUDA 13.0"),
            (needed.check_driver(12040), "rebuild with the CUDA 12.4 toolkit"),
            (needed.check_capability((8, 6)), "CUDA_COMPUTE_CAP=86"),
            (needed.check_capability((12, 0)), "CUDA_COMPUTE_CAP=120"),
            (needed.check_capability((7, 5)), "8.0 or more"),
        ] {
            assert!(result.unwrap_err().to_string().contains(advice));
        }
    }
}
