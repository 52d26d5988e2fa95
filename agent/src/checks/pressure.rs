//! `pressure`: the host's tasks are not stalling on a resource.

use readiness_common::api::{Pressure, PressureCheck};

use super::{Host, Outcome};

pub fn check(host: &Host, check: &PressureCheck) -> Outcome {
    let resource = match check.resource {
        Pressure::Cpu => "cpu",
        Pressure::Memory => "memory",
        Pressure::Io => "io",
    };
    let max = check.max;
    // procfs's parser demands a `full` line too, which the cpu file lacks before Linux 5.13.
    let some_avg60 = std::fs::read_to_string(host.proc_root.join("pressure").join(resource)).and_then(|text| {
        let mut fields = text.lines().filter(|line| line.starts_with("some ")).flat_map(str::split_whitespace);
        fields
            .find_map(|field| field.strip_prefix("avg60=")?.parse::<f64>().ok())
            .ok_or(std::io::ErrorKind::InvalidData.into())
    });
    match some_avg60 {
        Ok(stalled) if stalled <= max => Outcome::passed(format!("{resource} pressure is at most {max}%")),
        Ok(_) => Outcome::failed("UnderPressure", format!("{resource} pressure is above {max}%")),
        Err(error) => Outcome::unknown(
            "ProcfsUnreadable",
            format!(
                "cannot read pressure/{resource}; the kernel needs PSI, and the chart must mount the host's procfs: {error}"
            ),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_inclusive_and_a_missing_file_is_unknown() {
        let io = "some avg10=90.00 avg60=12.10 avg300=0.00 total=1\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=1\n";
        let (host, _folder) = Host::with(&[("pressure/io", io)]);
        let reasons = [(Pressure::Io, 12.1), (Pressure::Io, 12.), (Pressure::Cpu, 100.)]
            .map(|(resource, max)| check(&host, &PressureCheck { resource, max }).reason);
        assert_eq!(reasons, ["CheckPassed", "UnderPressure", "ProcfsUnreadable"]);
    }
}
