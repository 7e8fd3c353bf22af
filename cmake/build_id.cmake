# Run at build time: writes OUTPUT with a hash of the engine's sources under ROOT. Saved plans include it, so that a
# changed engine never loads a stale plan.
file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/include/*.h ${ROOT}/src/*.h ${ROOT}/src/*.cc)
foreach(file ${files})
  file(SHA256 ${ROOT}/${file} hash)
  string(APPEND hashes "${file} ${hash}\n")
endforeach()
string(SHA256 id "${hashes}")
file(WRITE ${OUTPUT} "\"${id}\"\n")
