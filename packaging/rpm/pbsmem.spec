# Packs the tree that scripts/package has built, in a form that CentOS 7's rpm reads.
%define _binary_payload w9.gzdio
%define _build_id_links none
%define _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%define _buildhost localhost
%define use_source_date_epoch_as_buildtime 1
%define clamp_mtime_to_source_date_epoch 1

Name: pbsmem
Version: @VERSION@
Release: 1
Summary: Memory limits and reports for Torque and OpenPBS jobs
License: None chosen
Packager: @MAINTAINER@
# The libraries in /usr/lib/pbsmem are private, and must not stand in for the system's.
AutoReqProv: no
Requires: libc.so.6(GLIBC_2.17)(64bit), /bin/bash

%description
Prologue and epilogue hooks that hold each job to its pvmem, measure its
real peak memory, and say in the job log what to ask for next time.

Installing this package activates nothing: run "pbsmem install" on each node.

No licence has been chosen for pbsmem.

%files
%defattr(-,root,root,-)
%config(noreplace) /etc/pbsmem.conf
/usr/bin/*
/usr/lib/pbsmem
/usr/libexec/pbsmem
/usr/share/pbsmem
/usr/share/bash-completion/completions/pbsmem
%doc /usr/share/doc/pbsmem
%doc /usr/share/man/man*/*
