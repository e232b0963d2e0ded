# `bash build-image.sh AGENT` leaves a kernel, an initrd and a disk in the working folder.
set -eu
umask 022
export DEBIAN_FRONTEND=noninteractive
"$(dirname "$0")/../support/apt-install" qemu-system-x86 debootstrap e2fsprogs
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Codename: bookworm' | sed -n 1p)
packages=systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,polkitd,python3-venv,procps,kmod,linux-image-amd64
rm -rf root disk.new
unshare --mount --pid --fork debootstrap --variant=minbase --include=$packages bookworm root "$mirror"
cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd

for user in alice bob; do chroot root useradd -m -s /bin/bash $user; done
echo vm > root/etc/hostname
echo '127.0.0.1 localhost vm' > root/etc/hosts
mkdir root/share
printf '%s\n' '/dev/vda / ext4 defaults 0 0' 'share /share 9p trans=virtio,msize=512000 0 0' > root/etc/fstab
cp "$1" root/usr/local/sbin/agent.py
cat > root/etc/systemd/system/agent.service <<END
[Unit]
After=multi-user.target
[Service]
ExecStart=/usr/bin/python3 /usr/local/sbin/agent.py
User=root
Restart=always
OOMPolicy=continue
[Install]
WantedBy=multi-user.target
END
chroot root systemctl enable agent

rm -rf root/var/cache/apt/archives/*.deb root/usr/lib/modules/*/kernel/{sound,drivers/{gpu,media,net}}
mke2fs -q -t ext4 -d root disk.new 3G
mv disk.new disk
rm -rf root
