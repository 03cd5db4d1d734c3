//! Statistics, queries and settings.

use crate::recorder::{LARGE, Recorder, alone, range_of};
use rdmalloc::inspect::{self, RegionState, SpanState};
use rdmalloc::{Access, Options, Reuse, settings};

#[test]
fn a_region_shows_in_its_span_its_domain_and_the_totals() {
    let _alone = alone();
    let ((domain, _), before) = (Recorder::open(Options::new()), inspect::total_stats());
    let buffer = domain.register(domain.register(vec![0u8; LARGE]).unwrap().into_inner()).unwrap();

    let span = inspect::query(&buffer[LARGE / 2]).unwrap();
    assert_eq!((span.state, span.regions, span.foreign_regions), (SpanState::Large, 1, 0));
    assert_eq!(span.block.as_ref().unwrap().start, buffer.as_ptr().addr());
    assert!(inspect::spans().any(|walked| walked == span) && inspect::query(&span).is_none());

    let [region] = domain.regions().collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(
        (region.domain, region.lkey, &region.range),
        (Some(domain.id()), buffer.keys().lkey(), &range_of(&buffer))
    );
    assert_eq!((region.state, region.access, region.leases), (RegionState::Cached, Access::LOCAL_WRITE, 1));
    assert!(inspect::regions().any(|walked| walked == region));

    let stats = domain.stats().unwrap();
    assert_eq!((stats.hits, stats.misses, stats.regions, stats.pinned_bytes), (1, 1, 1, LARGE));
    assert_eq!(inspect::total_stats().registrations, before.registrations + 1);
    assert!(rdmalloc::is_live() && inspect::stats().pinned_bytes >= LARGE);
}

#[test]
fn trim_deregisters_what_keep_has_kept() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new().reuse(Reuse::Keep));
    drop(domain.register(vec![1u8; LARGE]).unwrap());
    assert_eq!(recorder.log().live.len(), 1);
    assert!(rdmalloc::trim() >= LARGE && recorder.log().live.is_empty());
}

#[test]
fn a_setting_reaches_new_domains_and_an_option_beats_it() {
    let _alone = alone();
    settings::set("RDMALLOC_REUSE", "keep").unwrap();
    let policies =
        [Options::new(), Options::new().reuse(Reuse::Revoke)].map(|options| Recorder::open(options).0.reuse());
    let listed = settings::all().into_iter().find(|setting| setting.name == "RDMALLOC_REUSE").unwrap();
    settings::set(&listed.name, &listed.default).unwrap();
    assert_eq!((policies, &*listed.value), ([Reuse::Keep, Reuse::Revoke], "keep"));
    assert_eq!(settings::get("RDMALLOC_REUSE").unwrap(), listed.default);
}

#[test]
fn a_bad_setting_is_named() {
    for (name, value, errno, hint) in [
        ("RDMALLOC_REUS", "keep", libc::ENOENT, "did you mean RDMALLOC_REUSE?"),
        ("RDMALLOC_REUSE", "kep", libc::EINVAL, "did you mean keep?"),
        ("RDMALLOC_VERBS", "off", libc::EPERM, "start-up"),
    ] {
        let error = settings::set(name, value).unwrap_err();
        assert!(error.errno() == errno && error.to_string().contains(hint), "{error:?}");
    }
}

#[cfg(feature = "serde")]
#[test]
fn plain_types_survive_json() {
    fn survives<T: serde::Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug>(value: &T) {
        assert_eq!(&serde_json::from_str::<T>(&serde_json::to_string(value).unwrap()).unwrap(), value);
    }
    let _alone = alone();
    let options = serde_json::from_str(r#"{"reuse": "keep", "limits": {"max_regions": 8}}"#).unwrap();
    assert_eq!(options, Options::new().reuse(Reuse::Keep).limits(rdmalloc::Limits::new().max_regions(8)));
    assert!(serde_json::from_str::<Options>(r#"{"reuze": "keep"}"#).is_err());

    let (domain, _) = Recorder::open(options);
    let buffer = domain.register(vec![0u8; LARGE]).unwrap();
    survives(&(options, inspect::stats(), domain.stats().unwrap(), settings::all()));
    survives(&(inspect::query(buffer.as_ptr()).unwrap(), domain.regions().next().unwrap()));
}
