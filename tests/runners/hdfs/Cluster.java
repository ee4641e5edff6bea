import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** One name node and one data node on loopback. The arguments are WebHDFS's port and a folder for the data. */
public class Cluster {
  public static void main(String[] arguments) throws Exception {
    MiniDFSCluster cluster =
        new MiniDFSCluster.Builder(new Configuration(), new File(arguments[1]))
            .nameNodeHttpPort(Integer.parseInt(arguments[0]))
            .build();
    cluster.waitActive();
    // So the tests need not be the superuser, whom no permission stops.
    cluster.getFileSystem().setPermission(new Path("/"), new FsPermission((short) 0777));
    cluster.getFileSystem().mkdirs(new Path("/ready"));
    Thread.currentThread().join();
  }
}
