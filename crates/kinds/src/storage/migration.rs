//! CSI migration: a volume or StorageClass that names a former in-tree plugin is handled by the CSI
//! driver that replaced it. The volume controllers and the scheduler look that driver up here.

use skeg_object::{Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PersistentVolumeSpec, Volume};

/// The annotation on a PVC or PersistentVolume that tells a CSI driver's sidecars to handle it.
pub const MIGRATED_TO: &str = "pv.kubernetes.io/migrated-to";

const AWS_EBS: &str = "ebs.csi.aws.com";
const AZURE_DISK: &str = "disk.csi.azure.com";
const AZURE_FILE: &str = "file.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const GCE_PD: &str = "pd.csi.storage.gke.io";
const PORTWORX: &str = "pxd.portworx.com";
const VSPHERE: &str = "csi.vsphere.vmware.com";

/// The CSI driver that replaces an in-tree provisioner.
pub fn driver_for(provisioner: &str) -> Option<&'static str> {
    match provisioner.strip_prefix("kubernetes.io/")? {
        "aws-ebs" => Some(AWS_EBS),
        "azure-disk" => Some(AZURE_DISK),
        "azure-file" => Some(AZURE_FILE),
        "cinder" => Some(CINDER),
        "gce-pd" => Some(GCE_PD),
        "portworx-volume" => Some(PORTWORX),
        "vsphere-volume" => Some(VSPHERE),
        _ => None,
    }
}

/// The CSI driver that replaces a volume's in-tree source.
pub fn driver_of(spec: PersistentVolumeSpec<'_>) -> Option<&'static str> {
    if spec.azure_file().is_set() {
        Some(AZURE_FILE)
    } else {
        disk_of(spec, "").map(|(driver, _)| driver)
    }
}

/// The CSI driver and volume handle of an in-tree volume that is attached to nodes. A kubelet
/// derives the same handle.
///
/// `zones` is the volume's zone label, in which `__` joins the zones of a regional disk.
pub fn disk_of(spec: PersistentVolumeSpec<'_>, zones: &str) -> Option<(&'static str, Str)> {
    if let Some(disk) = spec.aws_elastic_block_store().present() {
        // The volume ID may be written as `aws://ZONE/ID`.
        let id = disk
            .volume_id()
            .get()
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default();
        return Some((AWS_EBS, id.into()));
    }
    if let Some(disk) = spec.gce_persistent_disk().present() {
        let location = match zones.split_once("__") {
            Some((zone, _)) => format!(
                "regions/{}",
                zone.rsplit_once('-').map_or(zone, |(region, _)| region)
            ),
            None if zones.is_empty() => "zones/UNSPECIFIED".to_owned(),
            None => format!("zones/{zones}"),
        };
        return Some((
            GCE_PD,
            format!(
                "projects/UNSPECIFIED/{location}/disks/{}",
                disk.pd_name().get()
            )
            .into(),
        ));
    }
    let handles = [
        (AZURE_DISK, spec.azure_disk().disk_uri()),
        (CINDER, spec.cinder().volume_id()),
        (PORTWORX, spec.portworx_volume().volume_id()),
        (VSPHERE, spec.vsphere_volume().volume_path()),
    ];
    handles
        .into_iter()
        .find(|(_, handle)| !handle.is_empty())
        .map(|(driver, handle)| (driver, handle.get().into()))
}

/// The CSI driver and volume handle of an in-tree disk that a pod names inline.
pub fn inline_disk_of(volume: Volume<'_>) -> Option<(&'static str, Str)> {
    // A pod's volume names these disks with the same fields as a PersistentVolume.
    disk_of(PersistentVolumeSpec::of(volume.value()?), "")
}

/// The `inlineVolumeSpec` of the VolumeAttachment for an in-tree disk that a pod names inline.
pub fn inline_volume_spec(volume: Volume<'_>) -> Option<Value> {
    let (driver, handle) = inline_disk_of(volume)?;
    let (fs_type, is_read_only, attributes) = match driver {
        AWS_EBS => {
            let disk = volume.aws_elastic_block_store();
            let partition = disk.partition().get().to_string();
            (
                disk.fs_type(),
                disk.read_only().get(),
                value!({"partition": partition}),
            )
        }
        GCE_PD => {
            let disk = volume.gce_persistent_disk();
            let partition = disk.partition().opt().map(|number| number.to_string());
            let attributes = value!({"partition": (partition.unwrap_or_default())});
            (disk.fs_type(), disk.read_only().get(), attributes)
        }
        AZURE_DISK => {
            let disk = volume.azure_disk();
            let attributes = value!({
                "kind": "Managed",
                "cachingmode": (disk.caching_mode().get()),
                "fstype": (disk.fs_type().get()),
            });
            (disk.fs_type(), disk.read_only().get(), attributes)
        }
        CINDER => {
            let disk = volume.cinder();
            (disk.fs_type(), disk.read_only().get(), Value::Null)
        }
        PORTWORX => (volume.portworx_volume().fs_type(), false, Value::Null),
        _ => (volume.vsphere_volume().fs_type(), false, Value::Null),
    };
    // Only these two drivers can attach a read-only disk to several nodes.
    let is_shared = volume.gce_persistent_disk().read_only().get()
        || volume.portworx_volume().read_only().get();
    Some(value!({
        "accessModes": [(if is_shared { "ReadOnlyMany" } else { "ReadWriteOnce" })],
        "volumeMode": "Filesystem",
        "csi": {
            "driver": driver,
            "volumeHandle": handle,
            "fsType": (fs_type.get()),
            "readOnly": is_read_only,
            "volumeAttributes": attributes,
        },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_in_tree_disk_has_the_handle_that_its_driver_knows() {
        let gce = value!({"gcePersistentDisk": {"pdName": "data"}});
        for (spec, zones, handle) in [
            (
                &value!({"awsElasticBlockStore": {"volumeID": "aws://us-east-1a/vol-1"}}),
                "",
                "vol-1",
            ),
            (&value!({"cinder": {"volumeID": "abc"}}), "", "abc"),
            (
                &gce,
                "",
                "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/data",
            ),
            (
                &gce,
                "us-east1-b",
                "projects/UNSPECIFIED/zones/us-east1-b/disks/data",
            ),
            (
                &gce,
                "us-east1-b__us-east1-c",
                "projects/UNSPECIFIED/regions/us-east1/disks/data",
            ),
        ] {
            assert_eq!(
                disk_of(PersistentVolumeSpec::of(spec), zones).unwrap().1,
                handle
            );
        }
        assert_eq!(
            disk_of(
                PersistentVolumeSpec::of(&value!({"hostPath": {"path": "/data"}})),
                ""
            ),
            None
        );
    }
}
