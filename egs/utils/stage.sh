# A recipe sources this to set $stage from its arguments: none, --stage N or --stage=N.
stage=0
case "$#:${1:-}" in
  0:) ;;
  1:--stage=*) stage=${1#*=} ;;
  2:--stage) stage=$2 ;;
  *) stage=wrong ;;
esac
if ! [[ $stage =~ ^[0-9]+$ ]]; then
  echo "usage: $0 [--stage N]" >&2
  exit 1
fi
